package redisbackend

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
)

func (r *redlock) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return list(ctx, f, r.scan, func(k backend.Key) ([]backend.Entry, error) { return r.queue(ctx, k) })
}

// scan scans a majority, which has a node in common with every claim's and every mark's.
func (r *redlock) scan(ctx context.Context, prefix backend.Key, nameOf keyReader) (names []string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b := r.newBroadcast(ctx)
	for node, v := range r.voters {
		go func() {
			if names, err := scan(ctx, v.server, prefix, nameOf); err != nil {
				b.deliver(answer{reply{err: explain(err)}, node})
			} else {
				b.deliver(answer{reply{status: statusOK, rows: names}, node})
			}
		}()
	}
	b.await(ctx, func() bool { return b.has(statusOK) || b.failed() })
	if !b.has(statusOK) {
		return nil, b.err(ctx, statusOK)
	}
	for _, a := range b.answers {
		names = append(names, a.rows...)
	}
	return names, nil
}

// queue returns the claims on k that a majority has, or may have if the nodes that are
// silent or in quarantine are counted.
func (r *redlock) queue(ctx context.Context, k backend.Key) ([]backend.Entry, error) {
	b := r.broadcast(ctx, &request{op: opList, claim: backend.Claim{Key: k}})
	b.awaitLive(ctx, b.failed)
	if !b.has(statusOK) {
		return nil, b.err(ctx, statusOK)
	}
	copies, trusted := map[string][]backend.Entry{}, 0
	for _, a := range b.answers {
		if a.err == nil && a.recheck == 0 { // not in quarantine
			trusted++
		}
		entries, err := decodeEntries(k.Name, a.reply)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			copies[e.ID] = append(copies[e.ID], e)
		}
	}
	enough := max(trusted-b.minority(), 1)
	var queue []backend.Entry
	for seen := range maps.Values(copies) {
		if len(seen) >= enough {
			queue = append(queue, merge(seen, enough))
		}
	}
	slices.SortFunc(queue, func(a, b backend.Entry) int {
		return cmp.Or(holdersFirst(a, b), a.Since.Compare(b.Since), strings.Compare(a.ID, b.ID))
	})
	return queue, nil
}

// merge makes one entry of the nodes' copies of a claim.
func merge(copies []backend.Entry, enough int) backend.Entry {
	// The claim lapses when too few copies are left.
	slices.SortFunc(copies, func(a, b backend.Entry) int { return b.Expires.Compare(a.Expires) })
	e := copies[enough-1]
	votes, tokens := 0, map[int64]int{}
	for _, c := range copies {
		if c.Held {
			votes++
			tokens[c.Token]++
			if tokens[c.Token] > tokens[e.Token] {
				e.Token = c.Token
			}
		}
	}
	e.Held = votes >= enough
	if !e.Held {
		e.Token = 0
	}
	return e
}

func (r *redlock) Check(ctx context.Context) ([]backend.Warning, error) {
	b := r.broadcast(ctx, &request{op: opSurvey})
	b.awaitLive(ctx, b.failed)
	if !b.has(statusOK) {
		return nil, b.err(ctx, statusOK)
	}
	if err := r.checkDistinct(); err != nil {
		return nil, err
	}
	var warnings []backend.Warning
	if b.count(statusOK) < len(r.voters) {
		warnings = append(warnings, backend.Warning{
			Problem: fmt.Sprintf("only %d of the %d nodes answer (%s)", b.count(statusOK), len(r.voters), b.causes(statusOK)),
			Fix:     "bring the others back",
		})
	}
	slices.SortFunc(b.answers, func(a, b answer) int { return cmp.Compare(a.node, b.node) })
	for _, answer := range b.answers {
		if answer.err != nil {
			continue
		}
		a, err := newAudit(ctx, r.voters[answer.node].server, r.addrs[answer.node], r.quarantine)
		if err != nil {
			return nil, err
		}
		a.eviction()
		// A mark outlives the loss of a minority, and the quarantine covers the rest.
		if r.quarantine.length == 0 {
			a.persistence()
		}
		if replicas := a.settings["connected_slaves"]; replicas != "" && replicas != "0" {
			a.warn("give Redlock nodes no replicas", "has replicas, and nothing would stop it from voting beside one that took over")
		}
		if answer.recheck > 0 && b.inService() {
			a.warn("wait", "may have lost data, and is in quarantine for another %v", answer.recheck)
		}
		warnings = append(warnings, a.warnings...)
	}
	return append(warnings, r.quarantine.warnings()...), nil
}

// inService reports whether a survey shows anything but a set that is yet to be founded.
func (t *tally) inService() bool {
	return t.pending() > 0 || slices.ContainsFunc(t.answers, func(a answer) bool {
		return a.err != nil || a.rows[0] != "empty" || a.recheck == 0
	})
}
