package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// maxTrip is how many requests share a round trip.
	maxTrip = 4 * maxCall
	// replicaWait is how long replicas have to confirm a write.
	replicaWait = time.Second
)

// nodeConfig says how to talk to a server.
type nodeConfig struct {
	quarantine *quarantine
	// nodeWait is how long a Redlock node that lost data may not vote. Zero means that
	// the server is no Redlock node.
	nodeWait time.Duration
	replicas int
	// sharded is set in a Cluster, where a script's keys must share a slot.
	sharded bool
}

// lane is a way to a node. A flood of requests in one delays no other.
type lane int

const (
	others lane = iota
	holders
	releases
	laneCount
)

// priority is the lane's claim to a connection.
func (l lane) priority() kit.Priority {
	if l == holders {
		return kit.PriorityUrgent
	}
	return kit.PriorityNormal
}

// node carries requests to one server, in batches.
type node struct {
	nodeConfig
	*server
	lanes    [laneCount]*kit.Lane[*request, reply]
	markers  markers
	sharding sharding
}

func newNode(addr string, opts *redis.Options, config nodeConfig) *node {
	n := &node{nodeConfig: config, server: newServer(addr, opts, "time")}
	for l := range laneCount {
		depth := depth
		if config.nodeWait > 0 && l != holders {
			// A Redlock's caller goes on without the slower nodes. If its requests overtook
			// one another there, its own claims would stand in each other's way.
			depth = 1
		}
		n.lanes[l] = kit.NewLane(kit.LaneConfig[*request, reply]{
			Max: maxTrip, Depth: depth, Linger: callLinger, Send: n.send, Direct: n.send,
			Ready: func(ctx context.Context) (context.Context, error) { return n.pool.Hold(ctx, l.priority()) },
		})
	}
	return n
}

func (n *node) do(ctx context.Context, req *request) reply {
	r, err := n.lanes[req.lane].Do(ctx, req)
	r.err = cmp.Or(err, r.err)
	return r
}

func (n *node) primaries(context.Context) ([]*server, error) { return []*server{n.server}, nil }

func (n *node) close() {
	n.server.close()
	for _, lane := range n.lanes {
		lane.Close()
	}
}

// call is one run of the script: some of a batch's requests, and their positions in it.
type call struct {
	kind kind
	reqs []*request
	at   []int
	// merged says that the server is known to have every key.
	merged bool
	load   bool
	// moves counts how often it has looked for its marker elsewhere.
	moves   int
	set     settings
	cmd     *redis.Cmd
	replies []reply
}

// maxMoves is how many places a marker can be in beside the usual one.
const maxMoves = 2

func (n *node) send(ctx context.Context, reqs []*request) ([]reply, error) {
	return n.run(ctx, n.split(reqs), len(reqs)), nil
}

// run makes calls, and returns the replies to their requests, of which there are count.
func (n *node) run(ctx context.Context, calls []*call, count int) []reply {
	replies := make([]reply, count)
	for len(calls) > 0 {
		n.roundTrip(ctx, calls)
		var again []*call
		for _, c := range calls {
			if repeats := n.repeat(c, c.replies[0].err); repeats != nil {
				again = append(again, repeats...)
				continue
			}
			n.learn(c, c.replies[0].server)
			for i, r := range c.replies {
				replies[c.at[i]] = r
			}
		}
		calls = again
	}
	return replies
}

// roundTrip makes calls, and leaves their replies in them.
func (n *node) roundTrip(ctx context.Context, calls []*call) {
	for _, c := range calls {
		c.replies = nil
	}
	err := n.use(ctx, calls[0].reqs[0].lane.priority(), func(ctx context.Context, client *redis.Client) (refusal error) {
		sent := time.Now()
		unconfirmed, err := n.exchange(ctx, client, calls)
		if err != nil {
			return err
		}
		received := time.Now()
		for _, c := range calls {
			c.replies = c.decode()
			for i := range c.replies {
				r := &c.replies[i]
				if mayBeDemoted(r.err) {
					refusal = r.err
				}
				r.sent, r.received = sent, received
				if unconfirmed != nil && mustLast(c.reqs[i]) && (r.status == statusHeld || r.status == statusOK) {
					*r = reply{err: unconfirmed}
				}
			}
		}
		return refusal
	})
	for _, c := range calls {
		if c.replies == nil {
			c.replies = slices.Repeat([]reply{{err: err}}, len(c.reqs))
		}
	}
}

func (c *call) decode() []reply {
	values, err := c.cmd.Slice()
	server := c.set.known
	if len(values) > len(c.reqs) {
		server = decodeServer(values[len(c.reqs)])
	}
	if err == nil && (len(values) < len(c.reqs) || server == nil) {
		err = fmt.Errorf("%d replies to %d requests", len(values), len(c.reqs))
	}
	if err != nil {
		return slices.Repeat([]reply{{err: err}}, len(c.reqs))
	}
	replies := make([]reply, len(c.reqs))
	for i := range replies {
		replies[i] = decodeReply(c.reqs[i], values[i])
		replies[i].server = server
	}
	return replies
}

// repeat returns the calls to make in place of c, after a refusal which shows that it did nothing.
func (n *node) repeat(c *call, err error) []*call {
	switch {
	case err == nil || errors.Is(err, kit.ErrNotSent):
		return nil
	case redis.HasErrorPrefix(err, "NOSCRIPT") && !c.load:
		c.load = true
		return []*call{c}
	case redis.IsPermissionError(err) && len(c.reqs) > 1:
		// One forbidden key must not fail the names that travelled with it.
		calls := apart(c.reqs)
		for i := range calls {
			calls[i].at = c.at[i : i+1]
		}
		return calls
	case c.moves < maxMoves && n.markers.unreachable(err):
		c.moves++
		return []*call{c}
	}
	return nil
}

func (n *node) learn(c *call, server *serverInfo) {
	if server != nil && server != c.set.known && server.longest > 0 {
		n.quarantine.longest.Store(int64(server.longest))
		n.markers.found(c.set.marker, server)
		n.sharding.answeredBy(server.incarnation)
	}
}

func (n *node) settings(req *request) settings {
	set := settings{redlock: n.nodeWait > 0, importing: req.undeclared}
	if n.quarantine.length == 0 {
		return set
	}
	set.nodeWait = n.nodeWait
	if !req.aboutNode() {
		set.length, set.longest = n.quarantine.length, time.Duration(n.quarantine.longest.Load())
		set.marker, set.seenBefore = n.markers.locate(req)
	}
	if req.mayWrite() && !req.undeclared {
		set.known = n.markers.known(set.marker)
	}
	return set
}

// exchange makes calls in one round trip, and leaves each outcome in its command. It
// returns unconfirmed if too few replicas confirmed them, and err if the connection failed.
func (n *node) exchange(ctx context.Context, client *redis.Client, calls []*call) (unconfirmed, err error) {
	confirm := false
	for _, c := range calls {
		c.set = n.settings(c.reqs[0])
		c.cmd = c.command(ctx)
		confirm = confirm || n.replicas > 0 && slices.ContainsFunc(c.reqs, mustLast)
	}
	if len(calls) == 1 && !confirm && !calls[0].reqs[0].asking {
		return nil, unlessRefusal(client.Process(ctx, calls[0].cmd))
	}

	pipe := client.Pipeline()
	for _, c := range calls {
		if c.reqs[0].asking {
			pipe.Do(ctx, "asking")
		}
		var cmd redis.Cmder = c.cmd
		if confirm {
			// A script's reply does not wait for the replicas, so it tells that wait from a dead connection.
			cmd = heededCmd{c.cmd, func() { n.pool.Expect(ctx, replicaWait) }}
		}
		_ = pipe.Process(ctx, cmd)
	}
	var wait *redis.Cmd
	if confirm {
		wait = pipe.Do(ctx, "wait", n.replicas, replicaWait.Milliseconds())
	}
	cmds, err := pipe.Exec(ctx)
	if err != nil {
		// It is the first error, and the connection may have failed after that.
		if err := cmp.Or(unlessRefusal(err), unlessRefusal(cmds[len(cmds)-1].Err())); err != nil {
			return nil, err
		}
	}
	if !confirm {
		return nil, nil
	}
	confirmed, unconfirmed := wait.Int()
	if unconfirmed == nil && confirmed < n.replicas {
		unconfirmed = fmt.Errorf("%d of the %d replicas asked for confirmed the write within %v", confirmed, n.replicas, replicaWait)
	}
	return unconfirmed, nil
}

// heededCmd is a command that calls answered as soon as its reply is read, before the rest of its pipeline.
type heededCmd struct {
	*redis.Cmd
	answered func()
}

// SetErr is what the driver calls with the outcome of each command in turn. It may do so again at the end.
func (c heededCmd) SetErr(err error) {
	c.Cmd.SetErr(err)
	c.answered()
}

// mustLast reports whether req's success is a promise that a failover could break.
// A release that is forgotten only keeps the name busy for a TTL.
func mustLast(req *request) bool {
	return req.mayWrite() && req.op != opRelease && req.op != opLeave && req.op != opList
}
