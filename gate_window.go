package anylock

import (
	"math"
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
// It is adjusted once a round, which ends with the first request to end of those sent in it, or
// sooner if answers are slow. What counts is the number and the latency of the round's answers. So
// one quick answer widens it little, and requests that are stuck beside others do not shrink it.
type window struct {
	size int
	// baseline is how long an answer takes when no other request is in its way.
	baseline time.Duration

	roundBegan time.Time
	answers    int           // in this round
	total      time.Duration // of their latencies
}

// sample is how one request went.
type sample struct {
	sent     time.Time
	latency  time.Duration
	crowd    int // how many requests were in flight
	answered bool
	target   time.Duration // the longest latency that would have suited it
}

func (w *window) record(s sample) {
	if s.answered {
		w.count(s.latency)
	}
	ended := s.sent.Add(s.latency)
	if s.sent.Before(w.roundBegan) && ended.Sub(w.roundBegan) < 2*max(maxTarget, w.baseline) {
		return
	}
	if s.answered {
		w.updateBaseline(s)
	}
	target := max(min(s.target, maxTarget), w.baseline*3/2+10*time.Millisecond)
	latency := s.latency
	if s.answered {
		latency = w.total / time.Duration(w.answers)
	}
	// Once the store is busy, latency grows in proportion to the crowd. The window goes half of
	// the way, since the effect of a change shows a round late.
	scale := math.Sqrt(float64(target) / float64(latency+1))
	switch {
	case latency > target:
		w.size = max(int(float64(w.size)*scale), w.size/2, minWindow)
	case s.answered:
		most := min(w.size+4*w.answers, 2*w.size, maxWindow)
		w.size = max(w.size, int(min(float64(s.crowd)*scale, float64(most))))
	default:
		return // a quick failure says nothing of the store's capacity
	}
	w.roundBegan, w.answers, w.total = ended, 0, 0
}

func (w *window) count(latency time.Duration) {
	w.answers++
	w.total += latency
}

func (w *window) updateBaseline(s sample) {
	switch {
	case w.baseline == 0 || s.latency < w.baseline:
		w.baseline = s.latency
	case s.crowd <= minWindow:
		// The link may have grown longer. Or releases are in the way for a moment, so it rises by steps.
		w.baseline = min(s.latency, w.baseline*9/8+5*time.Millisecond)
	}
}
