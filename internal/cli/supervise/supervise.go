// Package supervise runs a command that must not outlive a lease.
//
// On Unix the command's parent is a watchdog: a second process that is fed each
// deadline over a socket, and kills the command's process group when one passes
// or the socket closes. So that holds when the lease's own process is killed or
// stopped. A parent-death signal would miss grandchildren, and a stop.
package supervise

import (
	"os"
	"time"

	"github.com/anylock/anylock"
)

// Command is what to run, with this process's standard files.
type Command struct {
	Path string
	Args []string // with the command's name first
	Env  []string
	// StopAt, if set, is when it is ended though the lease is still good.
	StopAt time.Time
	// Signals are passed on to the command's group.
	Signals <-chan os.Signal
}

// Result is how a command ended. Its whole group is dead by then.
type Result struct {
	// Code is its exit code, or 128 plus the signal that killed it.
	Code int
	// Interrupt says whether that signal may have been Ctrl-C.
	Interrupt Interrupt
	// Expired means that it was ended, or never started, because the lease ran out or StopAt came.
	Expired bool
}

// Interrupt is a Ctrl-C that the calling shell has yet to learn the outcome of. The
// zero value is none.
type Interrupt int

const (
	// Received is one that came to this process, and so to the rest of its job.
	Received Interrupt = iota + 1
	// missed is one that came to the command alone, since that had the terminal.
	missed
)

// deadlines follows a lease and says when its command must be asked to end, and
// when killed.
type deadlines struct {
	lease      anylock.Lease
	stopAt     time.Time
	until      time.Time
	left       time.Duration // how long the lease was good for at its last renewal
	term, kill time.Time
}

// update reports whether the deadlines have changed.
//
// TERM comes with a tenth of the lease left, which is after the renewal that
// follows an outage of a third. KILL comes just before the lease's end.
func (d *deadlines) update() bool {
	if d.lease.Err() != nil {
		// The name may be another's already, so there is little time to give.
		if now := time.Now(); d.term.After(now) || d.term.IsZero() {
			d.term, d.kill = now, now.Add(d.left/40)
			return true
		}
		return false
	}
	until := d.lease.ValidUntil()
	if until.Equal(d.until) {
		return false
	}
	d.until, d.left = until, time.Until(until)
	d.term, d.kill = until.Add(-d.left/10), until.Add(-d.left/50)
	if !d.stopAt.IsZero() && d.stopAt.Before(d.term) {
		d.term = d.stopAt
	}
	return true
}

// next fires when update should be called again.
func (d *deadlines) next() <-chan time.Time {
	return time.After(min(max(d.left/50, time.Millisecond), 250*time.Millisecond))
}
