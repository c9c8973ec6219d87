package redisbackend

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// sentinels routes requests to the primary that a majority of sentinels names. The
// driver's own client follows any one of them.
type sentinels struct {
	follower
	masterName string
	listed     []string // the addresses in the URL
	// ofServer and ofSentinel say how to connect to an address.
	ofServer, ofSentinel func(addr string) *redis.Options

	knownMu sync.Mutex
	known   map[string]*arbiter[sentinelView] // by address
}

// sentinelView is what one sentinel says.
type sentinelView struct {
	primary string
	peers   []string // the other sentinels' addresses
	down    []string // those of peers that do not answer it
	// self tells a sentinel from the others, under whichever address it is reached.
	self string
}

func newSentinels(masterName string, addrs []string, config nodeConfig, ofServer, ofSentinel func(string) *redis.Options) *sentinels {
	s := &sentinels{masterName: masterName, ofServer: ofServer, ofSentinel: ofSentinel, known: map[string]*arbiter[sentinelView]{}}
	s.listed = slices.Compact(slices.Sorted(slices.Values(addrs)))
	s.config, s.inquirer = config, newInquirer(config.quarantine, s.inquire)
	return s
}

// meet adds the sentinels at addrs, and returns all that are known.
func (s *sentinels) meet(addrs []string) []*arbiter[sentinelView] {
	s.knownMu.Lock()
	defer s.knownMu.Unlock()
	for _, addr := range addrs {
		if s.known[addr] == nil {
			s.known[addr] = newArbiter(newServer(addr, s.ofSentinel(addr), "ping"), s.view)
		}
	}
	return slices.Collect(maps.Values(s.known))
}

// keepOnly closes the connections to every sentinel but those at addrs.
func (s *sentinels) keepOnly(addrs []string) {
	s.knownMu.Lock()
	defer s.knownMu.Unlock()
	for addr, sentinel := range s.known {
		if !slices.Contains(addrs, addr) {
			delete(s.known, addr)
			go sentinel.close()
		}
	}
}

func (s *sentinels) view(ctx context.Context, sentinel *redis.Client) (sentinelView, error) {
	primary := redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", s.masterName)
	peers := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", s.masterName)
	pipe := sentinel.Pipeline()
	_, _ = pipe.Process(ctx, primary), pipe.Process(ctx, peers)
	if _, err := pipe.Exec(ctx); err != nil {
		return sentinelView{}, err
	}
	if len(primary.Val()) != 2 {
		return sentinelView{}, fmt.Errorf("unexpected address %q", primary.Val())
	}
	v := sentinelView{primary: net.JoinHostPort(primary.Val()[0], primary.Val()[1]), self: sentinel.Options().Addr}
	for _, peer := range peers.Val() {
		addr := net.JoinHostPort(peer["ip"], peer["port"])
		v.peers = append(v.peers, addr)
		if strings.Contains(peer["flags"], "s_down") {
			v.down = append(v.down, addr)
		}
	}
	if len(v.peers) > 0 {
		v.self = sorted(v.peers) // each leaves out only itself
	}
	return v, nil
}

// count returns how many sentinels there are. One that is gone for good still counts, since
// it cannot be told from one that is cut off.
func (s *sentinels) count(views map[string]sentinelView) int {
	all := len(s.listed)
	for _, v := range views {
		all = max(all, 1+len(v.peers))
	}
	return all
}

// majority returns the primary that enough sentinels name, if there is one.
func (s *sentinels) majority(views map[string]sentinelView) string {
	all := s.count(views)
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

// unlisted returns the sentinels that views tell of, if there are more than the URL lists.
func (s *sentinels) unlisted(views map[string]sentinelView) (addrs []string) {
	for _, v := range views {
		if 1+len(v.peers) > len(s.listed) {
			addrs = append(addrs, v.peers...)
		}
	}
	return addrs
}

// inquire returns the primary, and forgets the sentinels that nobody tells of any more.
func (s *sentinels) inquire(ctx context.Context, began time.Time) (*node, error) {
	b := newBallot[sentinelView](ctx)
	b.include(s.meet(s.listed)...)
	var addrs []string
	err := b.await(ctx, func(views map[string]sentinelView) bool {
		addrs = s.unlisted(views)
		return len(views) > 0
	})
	if err != nil {
		return nil, err
	}

	b.include(s.meet(addrs)...)
	var primary string
	var answered, all int
	err = b.await(ctx, func(views map[string]sentinelView) bool {
		primary, answered, all = s.majority(views), len(views), s.count(views)
		addrs = slices.Concat(s.listed, s.unlisted(views), slices.Collect(maps.Keys(views)))
		return primary != ""
	})
	if err != nil && answered < s.quorum(all) {
		return nil, fmt.Errorf("%w; %d of %d sentinels have answered, and if others are gone for good, SENTINEL RESET forgets them", err, answered, all)
	}
	if err != nil {
		return nil, err
	}
	s.keepOnly(addrs)
	return s.follow(primary, s.ofServer(primary), began)
}

func (s *sentinels) close() {
	s.follower.close()
	for _, sentinel := range s.meet(nil) {
		sentinel.close()
	}
}
