package redisbackend

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/internal/batch"
)

const (
	// maxBatch keeps one script from occupying the server for more than a few milliseconds.
	maxBatch = 128
	// replicaWait is how long replicas have to confirm a write.
	replicaWait = time.Second
)

// nodeConfig says how to talk to a server.
type nodeConfig struct {
	script   script
	replicas int
	// sharded is set in a Cluster, where a script's keys must share a slot.
	sharded bool
	// direct has a connection for each lane, or none, on which callers send lone requests themselves.
	direct [laneCount]*direct
}

// lane is a way to a node. A flood of requests in one delays no other.
type lane int

const (
	others lane = iota
	holders
	releases
	laneCount
)

// node carries requests to one server, in batches.
type node struct {
	nodeConfig
	client *redis.Client
	lanes  [laneCount]*batch.Lane[*request, reply]
}

func newNode(client *redis.Client, config nodeConfig) *node {
	n := &node{nodeConfig: config, client: client}
	for i, d := range config.direct {
		lane := batch.Config[*request, reply]{Max: maxBatch, Send: func(ctx context.Context, reqs []*request) ([]reply, error) {
			return n.send(ctx, client, reqs), nil
		}}
		if d != nil {
			lane.Direct = func(ctx context.Context, reqs []*request) (replies []reply, err error) {
				if d.run(ctx, func(ctx context.Context) { replies = n.send(ctx, d.client, reqs) }); replies[0].err != nil {
					err = ctx.Err()
				}
				return replies, err
			}
		}
		n.lanes[i] = batch.New(lane)
	}
	return n
}

func (n *node) do(ctx context.Context, req *request) reply {
	r, err := n.lanes[req.lane].Do(ctx, req)
	if err != nil {
		return reply{err: err}
	}
	return r
}

func (n *node) primaries(context.Context) ([]*redis.Client, error) {
	return []*redis.Client{n.client}, nil
}

func (n *node) close() {
	for _, lane := range n.lanes {
		lane.Close()
	}
}

// call is one run of the script: some of a batch's requests, and their positions in it.
type call struct {
	reqs []*request
	at   []int
	load bool
	cmd  sendOnce
}

func (n *node) send(ctx context.Context, client *redis.Client, reqs []*request) []reply {
	replies := make([]reply, len(reqs))
	for calls := n.split(reqs); len(calls) > 0; {
		sent := time.Now()
		unconfirmed := n.exchange(ctx, client, calls)
		received := time.Now()

		// A call is repeated only after a refusal that shows it did not run.
		var again []*call
		for _, c := range calls {
			values, err := c.cmd.Slice()
			switch {
			case redis.HasErrorPrefix(err, "NOSCRIPT") && !c.load:
				c.load = true
				again = append(again, c)
				continue
			case redis.IsPermissionError(err) && len(c.reqs) > 1:
				// One forbidden key must not fail the names that travelled with it.
				for i := range c.reqs {
					again = append(again, &call{reqs: c.reqs[i : i+1], at: c.at[i : i+1]})
				}
				continue
			case err == nil && len(values) != 1+len(c.reqs):
				err = fmt.Errorf("%d replies to %d requests", len(values)-1, len(c.reqs))
			}
			for i, req := range c.reqs {
				r := reply{err: err}
				if err == nil {
					r = decodeReply(values[1+i])
					r.runID, _ = values[0].(string)
					r.sent, r.received = sent, received
				}
				if unconfirmed != nil && mustLast(req) && (r.status == statusHeld || r.status == statusOK) {
					r = reply{err: unconfirmed}
				}
				replies[c.at[i]] = r
			}
		}
		calls = again
	}
	return replies
}

// split puts a batch in one call. In a Cluster each request has its own, since
// the server redirects or defers a call as a whole.
func (n *node) split(reqs []*request) []*call {
	at := make([]int, len(reqs))
	for i := range at {
		at[i] = i
	}
	if !n.sharded {
		return []*call{{reqs: reqs, at: at}}
	}
	calls := make([]*call, len(reqs))
	for i := range reqs {
		calls[i] = &call{reqs: reqs[i : i+1], at: at[i : i+1]}
	}
	return calls
}

// exchange makes calls in one round trip, and leaves each outcome in its
// command. It returns an error if too few replicas confirmed them.
func (n *node) exchange(ctx context.Context, client *redis.Client, calls []*call) error {
	confirm := false
	for _, c := range calls {
		c.cmd = n.script.command(ctx, c.reqs, c.load)
		confirm = confirm || n.replicas > 0 && slices.ContainsFunc(c.reqs, mustLast)
	}
	if len(calls) == 1 && !confirm && !calls[0].reqs[0].asking {
		_ = client.Process(ctx, calls[0].cmd)
		return nil
	}

	// A pipeline has one connection, and WAIT speaks only for its own.
	pipe := client.Pipeline()
	for _, c := range calls {
		if c.reqs[0].asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, c.cmd)
	}
	var wait *redis.Cmd
	if confirm {
		wait = pipe.Do(ctx, "wait", n.replicas, replicaWait.Milliseconds())
	}
	_, err := pipe.Exec(ctx)
	for _, c := range calls {
		if c.cmd.Err() == nil && c.cmd.Val() == nil {
			c.cmd.SetErr(err) // the connection was refused before any was sent
		}
	}
	if !confirm {
		return nil
	}
	confirmed, err := wait.Int()
	if err == nil && confirmed < n.replicas {
		err = fmt.Errorf("%d of the %d replicas asked for confirmed the write within %v", confirmed, n.replicas, replicaWait)
	}
	return err
}

// mustLast reports whether req's success is a promise that a failover could break.
// A release that is forgotten only keeps the name busy for a TTL.
func mustLast(req *request) bool {
	return req.op != opRelease && req.op != opLeave && req.op != opList && (req.op != opMark || req.number > 0)
}
