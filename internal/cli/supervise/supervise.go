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
	// Grace is the time between TERM and KILL, also after a TERM that is passed on. It
	// should be at most a third of the lease. Without it, the time follows from the lease.
	Grace *time.Duration
	// SpareLeftovers lets the rest of the group go on, if the command exits by itself.
	SpareLeftovers bool
	// Signals are passed on to the command's group.
	Signals <-chan os.Signal
}

// Result is how a command ended. Its whole group is dead by then, unless it was spared.
type Result struct {
	// Code is its exit code, or 128 plus the signal that killed it.
	Code int
	// Interrupt says whether that signal may have been Ctrl-C.
	Interrupt Interrupt
	// Expired means that it was ended, or never started, because the lease ran out or StopAt came.
	Expired bool
	// Signalled means that INT, QUIT or TERM was passed on to it.
	Signalled bool
	Ended     Ended
}

// Ended is the part of a command's group that did not end by itself, or of a signal that
// was passed on.
type Ended struct {
	// Group is zero if there was no such part.
	Group int
	// Processes is empty where they cannot be listed.
	Processes []Process
	// Leftovers means that the command itself had exited.
	Leftovers bool
	// Killed means that TERM was not enough.
	Killed bool
}

// Process is one that was ended.
type Process struct {
	PID  int
	Name string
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
	grace      *time.Duration
	lost       bool
	until      time.Time
	left       time.Duration // how long the lease was good for at its last renewal
	term, kill time.Time
}

// longestDefaultGrace bounds the time between TERM and KILL where nobody chose it.
const longestDefaultGrace = 10 * time.Second

// update reports whether the deadlines have changed.
//
// KILL comes just before the lease's end. Without a grace, TERM comes with a tenth of
// the lease left, which is after the renewal that follows an outage of a third.
func (d *deadlines) update() bool {
	if d.lost {
		return false
	}
	if d.lease.Err() != nil {
		// The name may be another's already, so there is little time to give, whatever the grace.
		d.lost = true
		now := time.Now()
		d.term = earliest(d.term, now)
		d.kill = earliest(d.kill, now.Add(min(d.left/40, longestDefaultGrace)))
		return true
	}
	until := d.lease.ValidUntil()
	if until.Equal(d.until) {
		return false
	}
	d.until, d.left = until, time.Until(until)
	d.term, d.kill = until.Add(-d.left/10), until.Add(-d.left/50)
	if d.grace != nil {
		d.term = d.kill.Add(-min(*d.grace, RoomForGrace(d.left)))
	}
	d.term = earliest(d.stopAt, d.term)
	return true
}

// RoomForGrace returns the longest grace of a lease that has so much left after a renewal.
// With more, TERM would come before the next renewal had its chance.
func RoomForGrace(left time.Duration) time.Duration { return left / 20 * 11 }

// earliest takes a zero limit for none.
func earliest(limit, t time.Time) time.Time {
	if !limit.IsZero() && limit.Before(t) {
		return limit
	}
	return t
}

// next fires when update should be called again.
func (d *deadlines) next() <-chan time.Time {
	return time.After(min(max(d.left/50, time.Millisecond), 250*time.Millisecond))
}
