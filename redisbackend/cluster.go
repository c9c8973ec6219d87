package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

// redirectPause is the longest pause between the tries of a request whose slot is migrating.
const redirectPause = 50 * time.Millisecond

// cluster routes requests in a Redis Cluster. The driver supplies the map of
// slots, but cannot route them itself: it would send WAIT to any node, and a
// batch across nodes would wait for the slowest.
type cluster struct {
	client *redis.ClusterClient
	config nodeConfig
	arbiters[clusterView]
	included atomic.Pointer[ballot[clusterView]] // the latest to have asked every primary

	mu     sync.Mutex
	nodes  map[*redis.Client]*node
	direct map[string]*redis.Client // by address, for redirections
	closed bool
}

func newCluster(client *redis.ClusterClient, config nodeConfig) *cluster {
	config.sharded = true
	c := &cluster{client: client, config: config, nodes: map[*redis.Client]*node{}, direct: map[string]*redis.Client{}}
	c.ask, c.quarantine = viewCluster, config.quarantine
	return c
}

func (c *cluster) do(ctx context.Context, req *request) reply {
	for pause := time.Millisecond; ; pause = min(2*pause, redirectPause) {
		client, err := promptly(ctx, func() (*redis.Client, error) { return c.client.MasterForKey(ctx, lockKey(req.claim.Key)) })
		if err != nil {
			return reply{err: err}
		}
		r := c.follow(ctx, client, *req)
		// These refusals mean that nothing ran. A script with several keys gets
		// TRYAGAIN until the last key of its name has migrated.
		if _, _, redirected := redirection(r.err); !redirected && !redis.IsTryAgainError(r.err) {
			return r
		}
		if req.op == opRelease && pause == redirectPause {
			if r := c.follow(ctx, client, request{op: opLeave, claim: req.claim, lockKeyOnly: true}); r.status == statusOK {
				return r
			}
		}
		if !kit.Sleep(ctx, pause) {
			return reply{err: fmt.Errorf("slot %d is migrating: %w", req.slot(), ctx.Err())}
		}
	}
}

// follow sends req to client, and on through a MOVED and an ASK.
func (c *cluster) follow(ctx context.Context, client *redis.Client, req request) reply {
	for hops := 0; ; hops++ {
		n := c.node(client)
		if n == nil {
			return reply{err: kit.ErrClosed}
		}
		r := c.send(ctx, n, req)
		addr, asking, redirected := redirection(r.err)
		if r.err != nil && !asking && !redis.IsTryAgainError(r.err) && !errors.Is(r.err, context.Canceled) {
			c.client.ReloadState(ctx) // in the background: the slot may have a new primary
		}
		if !redirected || hops == 2 {
			return r
		}
		req.asking, req.undeclared = asking, asking && movedOut(ctx, client, &req)
		client = c.dial(client, addr)
	}
}

// send is n.do, once the Cluster has confirmed n.
func (c *cluster) send(ctx context.Context, n *node, req request) reply {
	if c.quarantine.length == 0 {
		return n.do(ctx, &req)
	}
	b := c.current()
	if err := c.confirm(ctx, b, n.client, &req); err != nil {
		return reply{err: err}
	}
	r := n.do(ctx, &req)
	if _, moved := redis.IsMovedError(r.err); moved {
		b.expire()
	}
	r.confirmed = b.began
	return r
}

// movedOut reports whether req has several keys, and source has none of them. While
// source is migrating their slot it cannot gain one, so the target may then act
// alone. Before Redis 7, an ASK for all the keys says only that one is missing.
func movedOut(ctx context.Context, source *redis.Client, req *request) bool {
	keys := req.appendKeys(nil)
	if len(keys) == 1 {
		return false
	}
	probes, _ := promptly(ctx, func() ([]redis.Cmder, error) {
		return source.Pipelined(ctx, func(pipe redis.Pipeliner) error {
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
	if addr, ok = redis.IsAskError(err); ok {
		return addr, true, true
	}
	addr, ok = redis.IsMovedError(err)
	return addr, false, ok
}

// node returns the lanes to client's server, or nil after close.
func (c *cluster) node(client *redis.Client) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[client] == nil && !c.closed {
		c.nodes[client] = newNode(client, c.config)
	}
	return c.nodes[client]
}

// dial returns a client for the address that from redirected to, or nil after
// close. The driver has none to lend for a node that is importing its first slot.
func (c *cluster) dial(from *redis.Client, addr string) *redis.Client {
	like := from.Options()
	if host, port, _ := net.SplitHostPort(addr); host == "" {
		host, _, _ = net.SplitHostPort(like.Addr)
		addr = net.JoinHostPort(host, port)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.direct[addr] == nil && !c.closed {
		c.direct[addr] = c.client.Options().NewClient(&redis.Options{
			Addr: addr, Dialer: like.Dialer, OnConnect: like.OnConnect, TLSConfig: like.TLSConfig, Protocol: like.Protocol,
			Username: like.Username, Password: like.Password,
			CredentialsProvider:          like.CredentialsProvider,
			CredentialsProviderContext:   like.CredentialsProviderContext,
			StreamingCredentialsProvider: like.StreamingCredentialsProvider,
			MaintNotificationsConfig:     noMaintenance(),
		})
	}
	return c.direct[addr]
}

func (c *cluster) primaries(ctx context.Context) ([]*redis.Client, error) {
	return promptly(ctx, func() (clients []*redis.Client, err error) {
		var mu sync.Mutex
		err = c.client.ForEachMaster(ctx, func(_ context.Context, client *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			clients = append(clients, client)
			return nil
		})
		return clients, err
	})
}

func (c *cluster) close() {
	c.mu.Lock()
	c.closed = true // from here on the maps are only read
	c.mu.Unlock()
	for _, client := range c.direct {
		_ = client.Close()
	}
	for _, n := range c.nodes {
		n.close()
	}
}
