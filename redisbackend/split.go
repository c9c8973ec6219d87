package redisbackend

import (
	"context"
	"slices"

	"github.com/anylock/anylock/backend"
)

// maxCall keeps one script from occupying the server for more than a few milliseconds.
const maxCall = 128

// kind says what the requests of a call have in common. Takes and drops are for quick.lua.
type kind string

const (
	takes kind = "takes"
	drops kind = "drops"
	mixed kind = "mixed"
)

// kind returns that of the calls which serve r soonest.
func (r *request) kind() kind {
	switch {
	case r.undeclared || r.number != 0 || r.permit != 0:
		return mixed
	case r.op == opRelease:
		return drops
	case (r.op == opJoin || r.op == opTry) && r.claim.Limit == backend.Exclusive && !r.claim.Lasting:
		return takes
	}
	return mixed
}

// split puts a batch in few calls if the server is known to have every key, and the requests
// share their marker. In a Cluster each request has its own, since the server redirects
// or defers a call as a whole.
func (n *node) split(reqs []*request) []*call {
	namespace := reqs[0].claim.Namespace
	otherMarker := func(r *request) bool { return r.claim.Namespace != namespace || r.aboutNode() }
	if len(reqs) == 1 || n.sharded || slices.ContainsFunc(reqs, otherMarker) {
		return apart(reqs)
	}
	if n.sharding.due(len(reqs)) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), callLinger)
			defer cancel()
			n.probe(ctx, namespace)
		}()
	}
	if !n.sharding.isRuledOut() {
		return apart(reqs)
	}
	return mergeCalls(reqs)
}

// apart returns a call for each request.
func apart(reqs []*request) []*call {
	calls := make([]*call, len(reqs))
	for i, r := range reqs {
		calls[i] = &call{kind: r.kind(), reqs: reqs[i : i+1], at: []int{i}}
	}
	return calls
}

// mergeCalls sorts requests into calls by their kind, and keeps the order of those for one name.
func mergeCalls(reqs []*request) (calls []*call) {
	last := make(map[string]int, len(reqs)) // by name, the last call that has it
	for i, r := range reqs {
		kind := r.kind()
		at, repeated := last[r.claim.Name]
		if repeated && (calls[at].kind == kind || calls[at].kind == mixed) {
			kind = mixed // others want the name
		}
		for at < len(calls) && (calls[at].kind != kind || len(calls[at].reqs) == maxCall) {
			at++
		}
		if at == len(calls) {
			room := min(len(reqs)-i, maxCall)
			calls = append(calls, &call{kind: kind, merged: true, reqs: make([]*request, 0, room), at: make([]int, 0, room)})
		}
		c := calls[at]
		c.reqs, c.at = append(c.reqs, r), append(c.at, i)
		last[r.claim.Name] = at
	}
	return calls
}
