package redisbackend

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// probes is how many keys are tried to find every server behind an address. A proxy
	// over two would send them all to the same once in two billion times.
	probes = 32
	// probeAgain is how long an address that is not known to be whole is left so.
	probeAgain = time.Minute
	// worthProbing is how many requests must have travelled together, but in a script each.
	worthProbing = 4 * probes
	probeWait    = 4 * time.Second
)

// wholeness knows whether an address leads to one server that has every key. Only then
// may a script serve several names: a proxy sends it wherever its first key belongs, and
// a server in cluster mode refuses it.
type wholeness struct {
	mu          sync.Mutex
	incarnation string // of the whole server, or empty
	probed      time.Time
	unmerged    int
}

func (w *wholeness) known() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.incarnation != ""
}

// answeredBy forgets the finding if another server has answered.
func (w *wholeness) answeredBy(incarnation string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.incarnation != "" && incarnation != "" && incarnation != w.incarnation {
		w.incarnation, w.probed = "", time.Time{}
	}
}

// due takes note of a batch of n requests, and reports whether the caller is to probe.
func (w *wholeness) due(n int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.incarnation != "" {
		return false
	}
	w.unmerged += n
	if w.unmerged < worthProbing || time.Since(w.probed) < probeAgain {
		return false
	}
	w.probed, w.unmerged = time.Now(), 0
	return true
}

// probe asks who answers for each of many keys, and returns the replies.
func (n *node) probe(ctx context.Context, namespace string) []reply {
	reqs := make([]*request, probes)
	for i := range reqs {
		k := backend.Key{Namespace: namespace, Name: "anylock-probe-" + strconv.Itoa(i)}
		reqs[i] = &request{op: opIdentify, claim: backend.Claim{Key: k}, lockKeyOnly: true}
	}
	replies := n.run(ctx, n.client, apart(reqs), len(reqs))
	if slices.ContainsFunc(replies, func(r reply) bool { return r.err != nil || r.rows[0] != replies[0].rows[0] }) {
		return replies
	}
	// A proxy may route by a prefix that no probe has. Few pass on a command without a key.
	incarnation := replies[0].rows[0]
	if strings.Contains(n.client.Info(ctx, "replication").Val(), "master_replid:"+incarnation) {
		n.whole.mu.Lock()
		defer n.whole.mu.Unlock()
		n.whole.incarnation = incarnation
	}
	return replies
}

// askEach returns a reply of each server behind the node's address.
func (n *node) askEach(ctx context.Context, namespace string) ([]reply, error) {
	if n.whole.known() {
		r := n.do(ctx, readEpoch(namespace))
		return []reply{r}, r.err
	}
	replies, err := promptly(ctx, func() ([]reply, error) { return n.probe(ctx, namespace), nil })
	for _, r := range replies {
		if r.err != nil {
			return replies, r.err
		}
	}
	return replies, err
}
