// Package compare runs a matrix of trials, several at a time.
package compare

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/lab/bench"
	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/lab/trial"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// speedTime is how long each round measures a store's speed for.
const speedTime = 1500 * time.Millisecond

// mostTrials bounds the memory that servers and workers take at one time.
const mostTrials = 24

// Options choose what runs.
type Options struct {
	Stores   []trial.Store
	Faults   []trial.Fault
	Controls []trial.Control
	// Every includes the cells that a default run leaves out.
	Every bool
	// Rounds is how often each script is played.
	Rounds int
	Seed   uint32
	// Worker is the command that starts a worker.
	Worker []string
	// Progress is given a line for each piece of work that ends, one at a time.
	Progress func(line string)
}

// job is a trial, and where its outcome goes.
type job struct {
	trial.Plan
	name        string
	forced      bool
	outcome     *result.Trial
	unavailable *string
}

type runner struct {
	Options
	// Starting servers is most of the work, and a trial mostly waits.
	starting chan struct{}
	// starts is read-locked for each of them. See trial.Plan.Starts.
	starts sync.RWMutex

	mu          sync.Mutex
	done, total int
}

// Run measures each store's speed with nothing else running, and then plays the
// trials. When it returns, every server and worker is gone.
func Run(ctx context.Context, o Options) (result.Run, error) {
	cores := runtime.GOMAXPROCS(0)
	r := &runner{Options: o, starting: make(chan struct{}, cores)}
	run := result.Run{
		Seed: o.Seed, Started: time.Now().UTC().Truncate(time.Second), Stores: make([]result.Store, len(o.Stores)),
		Controls: make([]result.Control, len(o.Controls)),
		Machine:  bench.Machine(),
	}
	for i, s := range o.Stores {
		run.Stores[i] = r.measure(ctx, s)
		if ctx.Err() != nil {
			return run, ctx.Err()
		}
	}

	jobs := r.plan(&run)
	r.total = len(jobs)
	// A trial gives its place among the active up when it begins to wait for a quarantine's end.
	active, running := make(chan struct{}, min(3*cores, 12)), make(chan struct{}, mostTrials)
	var all sync.WaitGroup
	for _, j := range jobs {
		running <- struct{}{}
		active <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		j.Waiting, j.Starts = sync.OnceFunc(func() { <-active }), &r.starts
		all.Go(func() {
			r.play(ctx, j)
			j.Waiting()
			<-running
		})
	}
	all.Wait()

	for _, s := range run.Stores {
		for i := range s.Cells {
			if s.Cells[i].Verdict != result.NoSuchFault {
				s.Cells[i].Judge()
			}
		}
	}
	for i := range run.Controls {
		run.Controls[i].Judge()
	}
	run.Took = time.Since(run.Started)
	return run, ctx.Err()
}

func (r *runner) measure(ctx context.Context, s trial.Store) result.Store {
	row := result.Store{Name: s.Name, Title: s.Title}
	err := r.withServers(ctx, s, func(d *servers.Deployment) error {
		b, err := bench.Open(d.URL, 0)
		if err != nil {
			return err
		}
		defer b.Close()
		// Once to warm up: ZooKeeper's first second is its compiler's.
		for _, d := range []time.Duration{speedTime / 3, speedTime * time.Duration(r.Rounds)} {
			if row.Speed, err = b.Measure(ctx, d); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case ctx.Err() != nil:
	case err != nil:
		row.Unavailable = err.Error()
		r.Progress(fmt.Sprintf("[speed] %s: %v", s.Name, err))
	default:
		r.Progress(fmt.Sprintf("[speed] %s: %.0f locks a second", s.Name, row.Speed.Throughput))
	}
	return row
}

func (r *runner) withServers(ctx context.Context, s trial.Store, f func(*servers.Deployment) error) error {
	r.starting <- struct{}{}
	r.starts.RLock()
	d, err := s.Start(ctx)
	r.starts.RUnlock()
	<-r.starting
	if err != nil {
		return err
	}
	return errors.Join(f(d), d.Close())
}

// plan lays out the matrix and returns its trials. They go by fault, which mixes the
// stores that are slow to start with the others.
func (r *runner) plan(run *result.Run) (jobs []job) {
	add := func(name string, forced bool, plans []trial.Plan, unavailable *string) []result.Trial {
		trials := make([]result.Trial, len(plans))
		for i, p := range plans {
			jobs = append(jobs, job{p, name, forced, &trials[i], unavailable})
		}
		return trials
	}
	for i, c := range r.Controls {
		control := &run.Controls[i]
		*control = result.Control{Name: string(c.Flaw), Title: c.Title, Sign: c.Sign, Cell: result.Cell{Fault: c.Fault.Name}}
		control.Cell.Trials = add("control "+control.Name, false, c.Plans(r.Seed, r.Rounds), &control.Unavailable)
	}
	for _, f := range r.Faults {
		run.Faults = append(run.Faults, result.Fault{Name: f.Name, Title: f.Title})
		for i, s := range r.Stores {
			row, cell := &run.Stores[i], result.Cell{Fault: f.Name, Verdict: result.NoSuchFault}
			if plans := f.Plans(s, r.Seed, r.Rounds); len(plans) > 0 {
				cell.Verdict = result.NotRun
				cell.Promise, cell.Forced = f.Promise(s)
				if row.Unavailable == "" && (r.Every || f.Usual(s)) {
					cell.Trials = add(s.Name+"/"+f.Name, cell.Forced, plans, &row.Unavailable)
				}
			}
			row.Cells = append(row.Cells, cell)
		}
	}
	return jobs
}

func (r *runner) play(ctx context.Context, j job) {
	start, t := time.Now(), j.Trial()
	t.NotExercised = "its servers did not start"
	err := r.withServers(ctx, j.Store, func(d *servers.Deployment) error {
		t = j.Run(ctx, d, r.Worker)
		return nil
	})
	*j.outcome = t
	alone := result.Cell{Forced: j.forced, Trials: []result.Trial{t}}
	alone.Judge()

	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		*j.unavailable = err.Error()
	}
	r.done++
	if ctx.Err() == nil {
		r.Progress(fmt.Sprintf("[%d/%d] %s: %s (%.0f s)", r.done, r.total, j.name, alone.Outcome(), time.Since(start).Seconds()))
	}
}
