//go:build slow

package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"sync"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
)

// period is that of the job which every worker schedules.
const period = 50 * time.Millisecond

// work adds to the counter and runs the job, without pause, until stdin closes.
func work(url, resourceAddr string) error {
	resource, err := rpc.Dial("tcp", resourceAddr)
	if err != nil {
		return err
	}
	client, err := anylock.Open(context.Background(), url)
	if err != nil {
		return err
	}
	defer client.Close()
	stop, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()

	ctx := context.Background()
	add := func(_ context.Context, l anylock.Lease) error {
		access := Access{Worker: os.Getpid(), Token: l.Token()}
		if err := resource.Call("Resource.Read", access, &access.Value); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
		access.Value++
		return resource.Call("Resource.Write", access, new(int))
	}
	var loops sync.WaitGroup
	var addErr, jobErr error
	loops.Go(func() {
		for addErr == nil && stop.Err() == nil {
			addErr = client.Do(ctx, "counter", add)
		}
	})
	loops.Go(func() {
		for ; jobErr == nil && stop.Err() == nil; time.Sleep(period / 3) {
			tick := time.Now().Truncate(period)
			_, jobErr = client.Once(ctx, "job", tick, func(context.Context, anylock.Lease) error {
				return resource.Call("Resource.Run", tick.UnixMilli(), new(int))
			})
		}
	})
	loops.Wait()
	return errors.Join(addErr, jobErr)
}

// Access is one read or write of the counter.
type Access struct {
	Worker, Value int
	Token         anylock.Token
}

// Resource is a fenced counter and a job's log. It notes what goes wrong.
type Resource struct {
	mu            sync.Mutex
	value, writes int
	highest       anylock.Token
	inside        int // workers between their read and their write
	writesBy      map[int]int
	ticks         map[int64]int
	faults        map[string]int
}

func newResource() *Resource {
	return &Resource{writesBy: map[int]int{}, ticks: map[int64]int{}, faults: map[string]int{}}
}

func (r *Resource) admits(a Access) bool {
	r.highest = max(r.highest, a.Token)
	if a.Token < r.highest {
		r.faults["refused holder"]++
	}
	return a.Token == r.highest
}

func (r *Resource) Read(a Access, value *int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inside++
	if r.inside > 1 {
		r.faults["overlap"]++
	}
	r.admits(a)
	*value = r.value
	return nil
}

func (r *Resource) Write(a Access, _ *int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inside--
	r.writes++
	r.writesBy[a.Worker]++
	if r.admits(a) {
		r.value = a.Value
	}
	return nil
}

func (r *Resource) Run(tick int64, _ *int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ticks[tick]++
	if r.ticks[tick] > 1 {
		r.faults["tick run twice"]++
	}
	return nil
}

func (r *Resource) progress(worker int) (writes, ticks int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.writesBy[worker], len(r.ticks)
}

func (r *Resource) verdict() (faults map[string]int, summary string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lost := r.writes - r.value; lost != 0 {
		r.faults["lost increment"] = lost
	}
	return r.faults, fmt.Sprintf("%d increments, %d ticks, faults %v", r.writes, len(r.ticks), r.faults)
}
