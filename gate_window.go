package anylock

import (
	"time"
)

const (
	minWindow, firstWindow, maxWindow = 32, 128, 2048
	// maxTarget is the longest that the window lets requests take, if the store can be quicker.
	maxTarget = 250 * time.Millisecond
)

// window is how many requests the gate lets be in flight: enough to keep the store busy,
// and few enough that each is answered in time.
//
// It is adjusted once per round trip, by the first request to end of those sent since the last
// time. That is among the quickest, so it is slow only if the whole store is.
type window struct {
	size       int
	adjustedAt time.Time
	// baseline is how long an answer takes when no other request is in its way.
	baseline time.Duration
}

// sample is how one request went.
type sample struct {
	sent     time.Time
	latency  time.Duration
	crowd    int // how many requests were in flight
	answered bool
	target   time.Duration // the longest latency that would have suited it
}

func (w *window) adjust(s sample) {
	if s.sent.Before(w.adjustedAt) {
		return
	}
	switch {
	case !s.answered:
	case w.baseline == 0 || s.latency < w.baseline:
		w.baseline = s.latency
	case s.crowd <= minWindow:
		// The link may have grown longer. Or releases are in the way for a moment, so it rises by steps.
		w.baseline = min(s.latency, w.baseline*9/8+5*time.Millisecond)
	}
	target := max(min(s.target, maxTarget), w.baseline*3/2+10*time.Millisecond)
	// Latency grows in proportion to the crowd, once the store is busy.
	scale := float64(target) / float64(s.latency+1)
	switch {
	case s.latency > target:
		w.size = max(int(float64(w.size)*scale), w.size/2, minWindow)
	case s.answered:
		w.size = max(w.size, int(min(float64(s.crowd)*scale, float64(2*w.size), maxWindow)))
	default:
		return // a quick failure says nothing of the store's capacity
	}
	w.adjustedAt = s.sent.Add(s.latency)
}
