package gocronlock

import (
	"maps"
	"runtime"
	"strings"
)

// pruneEvery is how many runs are noted between two looks at which have ended. A
// look stops the program while it reads every stack.
const pruneEvery = 4096

// runs tells whether jobs that an elector let start are still running.
//
// gocron does not tell an elector when a run ends. But one of its functions first
// calls IsLeader and then the job, so the run lasts for as long as that function is on
// that goroutine's stack.
type runs struct {
	started map[string]string // gocron's function, by the ID of its goroutine
	pruneAt int
}

// start notes a run on the calling goroutine, if gocron is among its callers.
func (r *runs) start() {
	stack := stacks(false)
	_, callers, found := strings.Cut(stack, "\ngithub.com/go-co-op/gocron/v2.")
	if !found {
		return
	}
	call, _, _ := strings.Cut(callers, "\n")
	if r.started == nil {
		r.started, r.pruneAt = map[string]string{}, pruneEvery
	}
	r.started[goroutineID(stack)] = strings.Clone(call[:strings.LastIndex(call, "(")+1])
	if len(r.started) >= r.pruneAt {
		r.prune()
	}
}

// any reports whether a run is still going on.
func (r *runs) any() bool {
	if len(r.started) > 0 {
		r.prune()
	}
	return len(r.started) > 0
}

func (r *runs) prune() {
	byID := map[string]string{}
	for stack := range strings.SplitSeq(stacks(true), "\n\n") {
		byID[goroutineID(stack)] = stack
	}
	maps.DeleteFunc(r.started, func(id, function string) bool { return !strings.Contains(byID[id], function) })
	r.pruneAt = len(r.started) + pruneEvery
}

// stacks is [runtime.Stack] with room enough.
func stacks(all bool) string {
	for size := 16 << 10; ; size *= 4 {
		buffer := make([]byte, size)
		if n := runtime.Stack(buffer, all); n < size {
			return string(buffer[:n])
		}
	}
}

// goroutineID reads a stack's heading, as in "goroutine 7 [running]:".
func goroutineID(stack string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(stack, "goroutine "), " ")
	return strings.Clone(id)
}
