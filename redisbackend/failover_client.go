package redisbackend

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// unknownIncarnation is UNKNOWN in marker.lua.
	unknownIncarnation = "-"
	// atAddress starts the name of a primary that does not tell its replication ID.
	atAddress = "at "
)

var replicationID = regexp.MustCompile(`master_replid:(\w+)`)

// failoverClient routes requests as a user's client that follows Sentinel would. That does
// not tell who its sentinels are, but each of its dials asks one.
type failoverClient struct {
	follower
	opts *redis.Options
}

func newFailoverClient(opts *redis.Options, config nodeConfig) *failoverClient {
	f := &failoverClient{opts: opts}
	f.config, f.inquirer = config, newInquirer(config.quarantine, f.inquire)
	return f
}

// inquire dials, and sees where that leads. Through a tunnel every server has the same
// address, so it goes by the replication ID where it can.
func (f *failoverClient) inquire(ctx context.Context, began time.Time) (*node, error) {
	c, err := dial(ctx, ctx, f.opts)
	if err != nil {
		return nil, explain(err)
	}
	info := redis.NewStringCmd(ctx, "info", "replication")
	if err := c.greet(ctx, info); err != nil {
		return nil, explain(err)
	}
	c.close()
	if id := replicationID.FindStringSubmatch(info.Val()); id != nil {
		return f.follow(id[1], f.opts, began)
	}
	return f.follow(atAddress+c.socket.RemoteAddr().String(), f.opts, began)
}

// do refuses the reply of another server than was named, to which a later dial may have led.
func (f *failoverClient) do(ctx context.Context, req *request) reply {
	r := f.follower.do(ctx, req)
	if r.server == nil {
		return r
	}
	f.mu.Lock()
	named := r.server.incarnation == f.name || r.server.incarnation == "" || r.server.incarnation == unknownIncarnation || strings.HasPrefix(f.name, atAddress)
	if !named {
		f.name = "" // so the next inquiry makes new connections
	}
	f.mu.Unlock()
	if !named {
		f.expire()
		return reply{err: errChanged}
	}
	return r
}
