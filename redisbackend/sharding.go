package redisbackend

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

const (
	// probes is how many keys are tried to find every server behind an address. A proxy
	// over two would send them all to the same once in two billion times.
	probes = 32
	// probeAgain is the least time between two probes of an address.
	probeAgain = time.Minute
	// worthProbing is how many requests must have travelled together, but in a script each.
	worthProbing = 4 * probes
)

// sharding knows whether the keys behind an address may be spread over several servers.
// Only once that is ruled out may a script serve several names: a proxy sends it wherever its
// first key belongs, and a server in cluster mode refuses it.
type sharding struct {
	mu          sync.Mutex
	incarnation string // of the one server, or empty
	probed      time.Time
	unmerged    int
}

func (s *sharding) isRuledOut() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.incarnation != ""
}

// answeredBy forgets the finding if another server has answered.
func (s *sharding) answeredBy(incarnation string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.incarnation != "" && incarnation != "" && incarnation != s.incarnation {
		s.incarnation, s.probed = "", time.Time{}
	}
}

// due takes note of a batch of n requests, and reports whether the caller is to probe.
func (s *sharding) due(n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.incarnation != "" {
		return false
	}
	s.unmerged += n
	if s.unmerged < worthProbing || time.Since(s.probed) < probeAgain {
		return false
	}
	s.probed, s.unmerged = time.Now(), 0
	return true
}

// probe asks who answers for each of many keys, and returns the replies.
func (n *node) probe(ctx context.Context, namespace string) []reply {
	reqs := make([]*request, probes)
	for i := range reqs {
		k := backend.Key{Namespace: namespace, Name: "anylock-probe-" + strconv.Itoa(i)}
		reqs[i] = &request{op: opIdentify, claim: backend.Claim{Key: k}, lockKeyOnly: true}
	}
	replies := n.run(ctx, apart(reqs), len(reqs))
	if slices.ContainsFunc(replies, func(r reply) bool { return r.err != nil || r.rows[0] != replies[0].rows[0] }) {
		return replies
	}
	// A proxy may route by a prefix that no probe has. Few pass on a command without a key.
	incarnation := replies[0].rows[0]
	info, _ := query(ctx, n.server, func(ctx context.Context, client *redis.Client) (string, error) {
		return client.Info(ctx, "replication").Result()
	})
	if strings.Contains(info, "master_replid:"+incarnation) {
		n.sharding.mu.Lock()
		defer n.sharding.mu.Unlock()
		n.sharding.incarnation = incarnation
	}
	return replies
}

func (n *node) mayBeSharded() bool { return !n.sharding.isRuledOut() }

// askEach returns a reply of each server behind the node's address.
func (n *node) askEach(ctx context.Context, namespace string) ([]reply, error) {
	if err := n.connect(ctx); err != nil {
		return nil, err
	}
	replies, err := lingering(ctx, func(ctx context.Context) ([]reply, error) { return n.probe(ctx, namespace), nil })
	for _, r := range replies {
		if r.err != nil {
			return replies, r.err
		}
	}
	return replies, err
}
