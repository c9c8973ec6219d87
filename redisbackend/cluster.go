package redisbackend

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// redirectPause is the longest pause between the tries of a request whose slot is migrating.
	redirectPause = 50 * time.Millisecond
	// redirectLife is how long a node that owns no slot is kept after a redirection to it.
	redirectLife = 5 * time.Second
)

// cluster routes requests in a Redis Cluster. The driver's client cannot: it would send WAIT to
// any node, and a batch across nodes would wait for the slowest.
type cluster struct {
	*inquirer[*slotMap]
	config nodeConfig
	seeds  []string
	// ofNode says how to connect to an address.
	ofNode func(addr string) *redis.Options
	// userSlots, if set, gives the map in place of the nodes.
	userSlots func(context.Context) ([]redis.ClusterSlot, error)

	mu         sync.Mutex
	nodes      map[string]*member   // by address; nil after close
	redirected map[string]time.Time // when a request last was, by address
	agreed     *slotMap             // of the newest inquiry that has succeeded
	unsure     bool                 // an inquiry has begun since
	stopAsking context.CancelFunc   // ends the ballot of agreed
}

// member is a node of a Cluster. Its arbiter has connections of its own, since on a slow link
// a renewal has no time to wait behind a query.
type member struct {
	*node
	arbiter *arbiter[clusterView]
}

func (m *member) close() {
	m.node.close()
	m.arbiter.close()
}

func newCluster(seeds []string, config nodeConfig, ofNode func(string) *redis.Options) *cluster {
	config.sharded = true
	c := &cluster{
		config: config, seeds: seeds, ofNode: ofNode,
		nodes: map[string]*member{}, redirected: map[string]time.Time{}, agreed: &slotMap{}, stopAsking: func() {},
	}
	c.inquirer = newInquirer(config.quarantine, c.inquire)
	return c
}

// newClusterLike returns a cluster that connects as a user's client does.
func newClusterLike(like *redis.ClusterOptions, config nodeConfig) *cluster {
	c := newCluster(like.Addrs, config, func(addr string) *redis.Options {
		// The user's NewClient may give each node an address or credentials of its own.
		client := like.NewClient(&redis.Options{
			Addr: addr, Dialer: like.Dialer, DialTimeout: like.DialTimeout, TLSConfig: like.TLSConfig, OnConnect: like.OnConnect,
			Protocol: like.Protocol, ClientName: like.ClientName, IdentitySuffix: like.IdentitySuffix, DisableIdentity: like.DisableIdentity,
			Username: like.Username, Password: like.Password, AuthEmptyPassword: like.AuthEmptyPassword,
			CredentialsProvider:          like.CredentialsProvider,
			CredentialsProviderContext:   like.CredentialsProviderContext,
			StreamingCredentialsProvider: like.StreamingCredentialsProvider,
			PoolSize:                     like.PoolSize, ReadBufferSize: like.ReadBufferSize, WriteBufferSize: like.WriteBufferSize,
			MaintNotificationsConfig: noMaintenance(),
		})
		defer client.Close()
		return client.Options()
	})
	c.userSlots = like.ClusterSlots
	return c
}

func (c *cluster) do(ctx context.Context, req *request) reply {
	c.enter()
	defer c.leave()
	for pause := time.Millisecond; ; pause = min(2*pause, redirectPause) {
		m, err := c.find(ctx, req.lane)
		if err != nil {
			return reply{err: err}
		}
		r := c.follow(ctx, m, *req)
		// These refusals mean that nothing ran. A script with several keys gets
		// TRYAGAIN until the last key of its name has migrated.
		if _, _, redirected := redirection(r.err); !redirected && !redis.IsTryAgainError(r.err) {
			return r
		}
		if req.op == opRelease && pause == redirectPause {
			if r := c.follow(ctx, m, request{op: opLeave, claim: req.claim, lockKeyOnly: true}); r.status == statusOK {
				return r
			}
		}
		if !kit.Sleep(ctx, pause) {
			return reply{err: kit.NotSent(fmt.Errorf("slot %d is migrating: %w", req.slot(), ctx.Err()))}
		}
	}
}

func (c *cluster) find(ctx context.Context, l lane) (*slotMap, error) {
	v, err := c.current(ctx, l)
	if err != nil {
		return nil, fmt.Errorf("asking the Cluster: %w", err)
	}
	return v.answer, nil
}

// findAfter returns a map that was asked for after t. An older one would not say where the new
// owner of a slot has its marker.
func (c *cluster) findAfter(ctx context.Context, t time.Time) (*slotMap, error) {
	for {
		c.expire()
		m, err := c.find(ctx, others)
		if err != nil || m.asked.After(t) {
			return m, err
		}
		if !kit.Sleep(ctx, askAgain/4) {
			return nil, kit.NotSent(ctx.Err())
		}
	}
}

// follow sends req to the primary of its slot, and on through a MOVED and an ASK.
func (c *cluster) follow(ctx context.Context, m *slotMap, req request) reply {
	owner, ok := m.owner(req.slot())
	if !ok {
		c.expire()
		return reply{err: kit.NotSent(fmt.Errorf("no node of the Cluster serves slot %d", req.slot()))}
	}
	for addr, hops := owner.Addr, 0; ; hops++ {
		n := c.node(addr)
		if n == nil {
			return reply{err: kit.NotSent(kit.ErrClosed)}
		}
		r := c.send(ctx, m, n, req)
		target, asking, redirected := redirection(r.err)
		if mayBeReplaced(r.err) && ctx.Err() == nil {
			c.expire()
		}
		if !redirected || hops == 2 {
			return r
		}
		if !asking {
			var err error
			if m, err = c.findAfter(ctx, time.Now()); err != nil {
				return reply{err: err}
			}
		}
		req.asking, req.undeclared = asking, asking && movedOut(ctx, n.server, &req)
		addr = reachable(target, addr)
		c.mu.Lock()
		c.redirected[addr] = time.Now()
		c.mu.Unlock()
	}
}

// movedOut reports whether req has several keys, and source has none of them. While
// source is migrating their slot it cannot gain one, so the target may then act
// alone. Before Redis 7, an ASK for all the keys says only that one is missing.
func movedOut(ctx context.Context, source *server, req *request) bool {
	keys := req.appendSideKeys([]any{req.key()})
	if len(keys) == 1 {
		return false
	}
	probes, _ := query(ctx, source, func(ctx context.Context, client *redis.Client) ([]redis.Cmder, error) {
		return client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, key := range keys {
				pipe.Do(ctx, "exists", key)
			}
			return nil
		})
	})
	return len(probes) > 0 && !slices.ContainsFunc(probes, func(probe redis.Cmder) bool {
		_, absent := redis.IsAskError(probe.Err())
		return !absent
	})
}

func redirection(err error) (addr string, asking, ok bool) {
	if err == nil {
		return "", false, false
	}
	if addr, ok = redis.IsAskError(err); ok {
		return addr, true, true
	}
	addr, ok = redis.IsMovedError(err)
	return addr, false, ok
}

// reachable completes an address that the node at origin has given. A node that does not know
// how it is reached leaves out the host, or names its own loopback.
func reachable(addr, origin string) string {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	originHost, originPort, _ := net.SplitHostPort(origin)
	sameMachine := originHost == "localhost" || net.ParseIP(originHost).IsLoopback()
	if host == "" || net.ParseIP(host).IsLoopback() && !sameMachine {
		host = originHost
	}
	if port == "0" {
		port = originPort
	}
	return net.JoinHostPort(host, port)
}

// node returns the member at addr, or nil after close.
func (c *cluster) node(addr string) *member {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes != nil && c.nodes[addr] == nil {
		opts := c.ofNode(addr)
		c.nodes[addr] = &member{newNode(addr, opts, c.config), newArbiter(newServer(addr, opts, "time"), viewCluster)}
	}
	return c.nodes[addr]
}

func (c *cluster) arbitersAt(addrs []string) (found []*arbiter[clusterView]) {
	for _, addr := range addrs {
		if n := c.node(addr); n != nil {
			found = append(found, n.arbiter)
		}
	}
	return found
}

func (c *cluster) primaries(ctx context.Context) ([]*server, error) {
	m, err := c.find(ctx, others)
	if err != nil {
		return nil, err
	}
	var servers []*server
	for _, addr := range m.primaries {
		if n := c.node(addr); n != nil {
			servers = append(servers, n.server)
		}
	}
	return servers, nil
}

func (c *cluster) close() {
	c.stop()
	c.mu.Lock()
	nodes := c.nodes
	c.nodes = nil
	c.mu.Unlock()
	for _, n := range nodes {
		n.close()
	}
}
