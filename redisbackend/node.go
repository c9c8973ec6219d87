package redisbackend

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// maxBatch keeps one script from occupying the server for more than a few milliseconds.
	maxBatch = 128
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
	// direct has a connection for each lane, or none, on which callers send lone requests themselves.
	direct [laneCount]*direct
	// owned says that the node is to close its client and those of direct.
	owned bool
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
	client   *redis.Client
	lanes    [laneCount]*kit.Lane[*request, reply]
	markers  markers
	sharding sharding
}

func newNode(client *redis.Client, config nodeConfig) *node {
	n := &node{nodeConfig: config, client: client}
	for i, d := range config.direct {
		lane := kit.LaneConfig[*request, reply]{Max: maxBatch, Send: func(ctx context.Context, reqs []*request) ([]reply, error) {
			return n.send(ctx, client, reqs), nil
		}}
		if d != nil {
			lane.Direct = func(ctx context.Context, reqs []*request) (replies []reply, err error) {
				d.run(ctx, func(ctx context.Context) { replies = n.send(ctx, d.client, reqs) })
				if replies[0].err != nil {
					err = ctx.Err()
				}
				return replies, err
			}
		}
		n.lanes[i] = kit.NewLane(lane)
	}
	return n
}

func (n *node) do(ctx context.Context, req *request) reply {
	r, err := n.lanes[req.lane].Do(ctx, req)
	r.err = cmp.Or(err, r.err)
	return r
}

func (n *node) primaries(context.Context) ([]*redis.Client, error) {
	return []*redis.Client{n.client}, nil
}

func (n *node) close() {
	if n.owned {
		// First, since that ends the reads which the lanes would wait for.
		_ = n.client.Close()
		for _, d := range n.direct {
			_ = d.client.Close()
		}
	}
	for _, lane := range n.lanes {
		lane.Close()
	}
}

// call is one run of the script: some of a batch's requests, and their positions in it.
type call struct {
	reqs []*request
	at   []int
	load bool
	// moves counts how often it has looked for its marker elsewhere.
	moves  int
	marker string
	cmd    sendOnce
}

// maxMoves is how many places a marker can be in beside the usual one.
const maxMoves = 2

func (n *node) send(ctx context.Context, client *redis.Client, reqs []*request) []reply {
	return n.run(ctx, client, n.split(reqs), len(reqs))
}

// run makes calls, and returns the replies to their requests, of which there are count.
func (n *node) run(ctx context.Context, client *redis.Client, calls []*call, count int) []reply {
	replies := make([]reply, count)
	for len(calls) > 0 {
		sent := time.Now()
		unconfirmed := n.exchange(ctx, client, calls)
		received := time.Now()

		var again []*call
		for _, c := range calls {
			answers := c.replies()
			if repeats := n.repeat(c, answers[0].err); repeats != nil {
				again = append(again, repeats...)
				continue
			}
			n.learn(c, answers[0].server)
			for i, r := range answers {
				r.sent, r.received = sent, received
				if unconfirmed != nil && mustLast(c.reqs[i]) && (r.status == statusHeld || r.status == statusOK) {
					r = reply{err: unconfirmed}
				}
				replies[c.at[i]] = r
			}
		}
		calls = again
	}
	return replies
}

func (c *call) replies() []reply {
	values, err := c.cmd.Slice()
	if err == nil && len(values) != 1+len(c.reqs) {
		err = fmt.Errorf("%d replies to %d requests", len(values)-1, len(c.reqs))
	}
	if err != nil {
		return slices.Repeat([]reply{{err: err}}, len(c.reqs))
	}
	replies, server := make([]reply, len(c.reqs)), decodeServer(values[0])
	for i := range replies {
		replies[i] = decodeReply(values[1+i])
		replies[i].server = server
	}
	return replies
}

// repeat returns the calls to make in place of c, after a refusal which shows that it did nothing.
func (n *node) repeat(c *call, err error) []*call {
	switch {
	case err == nil:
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

func (n *node) learn(c *call, server serverInfo) {
	if server.longest > 0 {
		n.quarantine.longest.Store(int64(server.longest))
		n.markers.found(c.marker)
		n.sharding.answeredBy(server.incarnation)
	}
}

// split puts a batch in one call if the server is known to have every key, and the requests
// share their marker. In a Cluster each request has its own, since the server redirects
// or defers a call as a whole.
func (n *node) split(reqs []*request) []*call {
	namespace := reqs[0].claim.Namespace
	mixed := slices.ContainsFunc(reqs, func(r *request) bool { return r.claim.Namespace != namespace || r.aboutNode() })
	if len(reqs) == 1 || n.sharded || mixed {
		return apart(reqs)
	}
	if n.sharding.due(len(reqs)) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), probeWait)
			defer cancel()
			n.probe(ctx, namespace)
		}()
	}
	if !n.sharding.isRuledOut() {
		return apart(reqs)
	}
	return []*call{{reqs: reqs, at: positions(len(reqs))}}
}

// apart returns a call for each request.
func apart(reqs []*request) []*call {
	calls, at := make([]*call, len(reqs)), positions(len(reqs))
	for i := range reqs {
		calls[i] = &call{reqs: reqs[i : i+1], at: at[i : i+1]}
	}
	return calls
}

func positions(n int) []int {
	at := make([]int, n)
	for i := range at {
		at[i] = i
	}
	return at
}

func (n *node) settings(req *request) settings {
	set := settings{redlock: n.nodeWait > 0}
	if n.quarantine.length == 0 {
		return set
	}
	set.nodeWait = n.nodeWait
	if !req.aboutNode() {
		set.length, set.longest = n.quarantine.length, time.Duration(n.quarantine.longest.Load())
		set.marker, set.seenBefore = n.markers.locate(req)
	}
	return set
}

// exchange makes calls in one round trip, and leaves each outcome in its
// command. It returns an error if too few replicas confirmed them.
func (n *node) exchange(ctx context.Context, client *redis.Client, calls []*call) error {
	confirm := false
	for _, c := range calls {
		set := n.settings(c.reqs[0])
		c.cmd, c.marker = command(ctx, c.reqs, set, c.load), set.marker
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
	return req.op != opRelease && req.op != opLeave && req.op != opList && req.op != opIdentify && (req.op != opMark || req.number > 0)
}
