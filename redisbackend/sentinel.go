package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

// sentinels routes requests to the primary that a majority of sentinels names. The
// driver's own client follows any one of them.
type sentinels struct {
	arbiters[sentinelView]
	name   string // the primary's
	listed int    // how many sentinels the URL has
	// connect returns the lanes to a server, and dial a client of a sentinel.
	connect func(addr string) *node
	dial    func(addr string) *redis.Client

	mu      sync.Mutex
	clients []*redis.Client // only ever appended to
	primary *node
	named   time.Time // when the ballot that named primary began
	closed  bool
}

// sentinelView is what one sentinel says.
type sentinelView struct {
	primary string
	peers   []string // the other sentinels' addresses
	// self tells a sentinel from the others, under whichever address it is reached.
	self string
}

func newSentinels(name string, addrs []string, q *quarantine, dial func(string) *redis.Client, connect func(string) *node) *sentinels {
	s := &sentinels{name: name, dial: dial, connect: connect}
	s.ask, s.quarantine = s.view, q
	s.meet(addrs)
	s.listed = len(s.clients)
	return s
}

// meet adds the sentinels at addrs, and returns all that are known.
func (s *sentinels) meet(addrs []string) []*redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, addr := range addrs {
		known := slices.ContainsFunc(s.clients, func(c *redis.Client) bool { return c.Options().Addr == addr })
		if !known && !s.closed {
			s.clients = append(s.clients, s.dial(addr))
		}
	}
	return s.clients
}

func (s *sentinels) view(ctx context.Context, sentinel *redis.Client) (sentinelView, error) {
	primary := redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", s.name)
	if err := sentinel.Process(ctx, primary); err != nil {
		return sentinelView{}, err
	}
	peers := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", s.name)
	if err := sentinel.Process(ctx, peers); err != nil {
		return sentinelView{}, err
	}
	if len(primary.Val()) != 2 {
		return sentinelView{}, fmt.Errorf("unexpected address %q", primary.Val())
	}
	v := sentinelView{primary: net.JoinHostPort(primary.Val()[0], primary.Val()[1]), self: sentinel.Options().Addr}
	for _, peer := range peers.Val() {
		v.peers = append(v.peers, net.JoinHostPort(peer["ip"], peer["port"]))
	}
	if len(v.peers) > 0 {
		v.self = sorted(v.peers) // each leaves out only itself
	}
	return v, nil
}

// majority returns the primary that enough sentinels name, if there is one.
func (s *sentinels) majority(views map[string]sentinelView) string {
	all := s.listed
	for _, v := range views {
		all = max(all, 1+len(v.peers))
	}
	for _, v := range views {
		var agreeing []string
		for _, other := range views {
			if other.primary == v.primary && !slices.Contains(agreeing, other.self) {
				agreeing = append(agreeing, other.self)
			}
		}
		if len(agreeing) >= s.quorum(all) {
			return v.primary
		}
	}
	return ""
}

// find returns the primary, and the ballot that named it.
func (s *sentinels) find(ctx context.Context) (*node, *ballot[sentinelView], error) {
	b := s.current()
	s.mu.Lock()
	n, known := s.primary, s.named.Equal(b.began)
	s.mu.Unlock()
	if known {
		return n, b, nil
	}

	// The first answer shows whether there are more sentinels than the URL lists.
	var unlisted []string
	b.include(s.meet(nil)...)
	err := b.await(ctx, func(views map[string]sentinelView) bool {
		for _, v := range views {
			if 1+len(v.peers) > s.listed {
				unlisted = v.peers
			}
		}
		return len(views) > 0
	})
	var addr string
	if err == nil {
		b.include(s.meet(unlisted)...)
		err = b.await(ctx, func(views map[string]sentinelView) bool {
			addr = s.majority(views)
			return addr != ""
		})
	}
	if err != nil {
		return nil, nil, fmt.Errorf("asking the sentinels: %w", err)
	}
	return s.follow(addr, b)
}

func (s *sentinels) follow(addr string, b *ballot[sentinelView]) (*node, *ballot[sentinelView], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch old := s.primary; {
	case s.closed:
		return nil, nil, kit.ErrClosed
	case old != nil && old.client.Options().Addr == addr:
	case b.began.Before(s.named):
		return nil, nil, errors.New("the primary has just changed")
	default:
		s.primary = s.connect(addr)
		if old != nil {
			go old.close() // which fails the requests that wait for it
		}
	}
	if b.began.After(s.named) {
		s.named = b.began
	}
	return s.primary, b, nil
}

func (s *sentinels) do(ctx context.Context, req *request) reply {
	n, b, err := s.find(ctx)
	if err != nil {
		return reply{err: err}
	}
	r := n.do(ctx, req)
	if r.err != nil {
		b.expire()
	}
	r.confirmed = b.began
	return r
}

func (s *sentinels) primaries(ctx context.Context) ([]*redis.Client, error) {
	n, _, err := s.find(ctx)
	if err != nil {
		return nil, err
	}
	return n.primaries(ctx)
}

func (s *sentinels) close() {
	s.mu.Lock()
	s.closed = true // from here on the rest is only read
	s.mu.Unlock()
	for _, client := range s.clients {
		_ = client.Close()
	}
	if s.primary != nil {
		s.primary.close()
	}
}

// failoverClient routes requests through a user's client that follows Sentinel. That does
// not tell who its sentinels are, but each dial asks one and leaves a former primary.
type failoverClient struct {
	router
	client *redis.Client
	arbiters[struct{}]
}

func newFailoverClient(client *redis.Client, config nodeConfig) *failoverClient {
	f := &failoverClient{router: newNode(client, config), client: client}
	f.quarantine = config.quarantine
	f.ask = func(ctx context.Context, client *redis.Client) (struct{}, error) {
		conn, err := client.Options().Dialer(ctx, "tcp", sentinelAddr)
		if err == nil {
			_ = conn.Close()
		}
		return struct{}{}, err
	}
	return f
}

func (f *failoverClient) do(ctx context.Context, req *request) reply {
	b := f.current()
	b.include(f.client)
	if err := b.await(ctx, func(answers map[string]struct{}) bool { return len(answers) > 0 }); err != nil {
		return reply{err: fmt.Errorf("asking a sentinel: %w", err)}
	}
	r := f.router.do(ctx, req)
	r.confirmed = b.began
	return r
}
