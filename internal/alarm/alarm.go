// Package alarm has a timer that is cheap to set again and again.
package alarm

import "time"

// Alarm calls a function no later than it was asked to, and perhaps sooner. So the function
// must look at the clock, and set it again if need be. Calls of Set must not overlap.
type Alarm struct {
	timer *time.Timer
	due   time.Time
}

// Set has f called by due. Every call must give the same f.
func (a *Alarm) Set(due time.Time, f func()) {
	now := time.Now()
	switch {
	case a.timer == nil:
		a.timer = time.AfterFunc(due.Sub(now), f)
	case a.due.After(now) && !a.due.After(due):
		return
	case !a.due.After(now) && a.timer.Stop(): // It is due, and the runtime has yet to call f.
		due = now
		a.timer.Reset(0)
	default:
		a.timer.Reset(due.Sub(now))
	}
	a.due = due
}

// Stop calls it off.
func (a *Alarm) Stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
	a.due = time.Time{}
}
