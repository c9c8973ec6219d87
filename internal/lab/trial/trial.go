// Package trial brings about one fault on one deployment: it has the deployments,
// the faults' scripts and the controls.
package trial

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/lab/control"
	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const (
	// TTL is that of most leases.
	TTL = 2 * time.Second
	// longTTL is for a lease whose servers fail. With a quarantine it is far longer than
	// the lease may be trusted, so a holder that went by its TTL would be caught. Without
	// one it puts the fault between two renewals, of which the first would tell the holder.
	longTTL = time.Minute
	// shortWait makes a rival ask again and again, so the history shows that the store answers.
	shortWait = 250 * time.Millisecond
	// slack covers any store's delay in dropping a dead claim, elections included.
	slack = 20 * time.Second

	workers    = 3
	startLimit = 2 * time.Minute
)

// Plan is a trial that has yet to run.
type Plan struct {
	Store Store
	// Waiting, unless nil, is called when little is left but to wait for a quarantine's end.
	Waiting func()
	// Starts, unless nil, keeps other trials from starting their servers while it is locked.
	Starts sync.Locker

	fault    Fault
	flaw     control.Flaw
	script   script
	schedule result.Schedule
}

// Plans returns each of the fault's scripts for the store, rounds times over. There
// are none if the fault cannot happen there.
func (f Fault) Plans(s Store, seed uint32, rounds int) (plans []Plan) {
	for range rounds {
		for _, script := range f.scripts(s) {
			// A cell has its own stream, so that it can be repeated without the others.
			cell := fnv.New64a()
			fmt.Fprintln(cell, s.Name, f.Name, len(plans))
			r := rand.New(rand.NewPCG(uint64(seed), cell.Sum64()))
			plans = append(plans, Plan{Store: s, fault: f, script: script, schedule: result.Schedule{
				Holder: r.IntN(workers), WarmUp: 20 + r.IntN(20), Node: r.IntN(30), Work: r.Uint32(),
				Delay: time.Duration(r.IntN(30)) * time.Millisecond,
			}})
		}
	}
	return plans
}

// Plans returns the control's trials.
func (c Control) Plans(seed uint32, rounds int) []Plan {
	plans := c.Fault.Plans(volatileRedis, seed, rounds)
	for i := range plans {
		plans[i].flaw = c.Flaw
	}
	return plans
}

// Trial returns the plan's trial, with nothing found yet.
func (p Plan) Trial() result.Trial { return result.Trial{Story: p.script.story, Schedule: p.schedule} }

// Run plays the trial on servers that nothing else has used, and leaves them fit
// only to be closed. command starts a worker.
func (p Plan) Run(ctx context.Context, d *servers.Deployment, command []string) result.Trial {
	turn := p.schedule.Node % len(d.Nodes)
	s := &stage{Plan: p, d: d, nodes: slices.Concat(d.Nodes[turn:], d.Nodes[:turn])}
	s.Scene = scene.Start(ctx, command, s.configs()...)
	s.holder = s.Workers[p.schedule.Holder]
	s.rivals = slices.DeleteFunc(slices.Clone(s.Workers), func(w *scene.Worker) bool { return w == s.holder })

	s.Require(s.AwaitWrites(p.schedule.WarmUp, scene.Generous), "no grant came before the fault")
	p.script.play(s)
	recovered := s.AwaitWrites(p.schedule.WarmUp, p.patience()+TTL)

	t := p.Trial()
	t.Kept = s.holderKept
	h, err := s.End()
	if err == nil && p.fault.event != "" && len(h.Faults) == 0 {
		err = errors.New("the script did nothing")
	}
	t.Record(h, p.patience(), err)
	switch {
	case t.NotExercised != "":
	case !recovered && t.Stuck == 0:
		t.NotExercised = "the work did not resume after the fault"
	case s.rivalGotIn && t.Overlaps == 0 && p.overlapAllowed():
		// Nothing in the store kept the two apart, so "held" would be chance.
		t.NotExercised = "the fault outlasted the holder's lease"
	}
	return t
}

// overlapAllowed reports whether the guarantees let the fault give two holders.
func (p Plan) overlapAllowed() bool {
	promise, _ := p.fault.Promise(p.Store)
	return promise == guarantees.TwoHolders || promise == guarantees.TokensFall
}

// patience is how long a name may stay busy with no lease on it.
func (p Plan) patience() time.Duration {
	switch {
	case p.flaw != "":
		return 2 * TTL
	case p.fault.servers:
		return longTTL + slack
	default:
		return TTL + slack
	}
}

func (s *stage) configs() []worker.Config {
	configs := make([]worker.Config, workers)
	for i := range configs {
		c := worker.Config{URL: s.d.URL, Control: string(s.flaw), TTL: TTL, Seed: uint64(s.schedule.Work)}
		switch place := (i + workers - s.schedule.Holder) % workers; {
		case place == 0 && s.fault.servers:
			c.LongestTTL, c.Far = longTTL, s.far()
		case place == 1 || place == 2 && s.fault.servers:
			// Against a failed holder one rival stays in the queue, as most programs would.
			c.MaxWait = shortWait
		}
		configs[i] = c
	}
	return configs
}

// far returns the addresses that the holder can lose while it still reaches the rest: two
// of Redlock's five nodes, or all but the first primary.
func (s *stage) far() (addrs []string) {
	var nodes []*servers.Node
	switch s.Store.shape {
	case redlock:
		nodes = s.nodes[3:]
	case sentinel, cluster:
		nodes = slices.Concat(s.d.Nodes[1:], s.d.Sentinels)
	}
	for _, n := range nodes {
		addrs = append(addrs, n.Addr)
	}
	return addrs
}
