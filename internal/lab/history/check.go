package history

import (
	"cmp"
	"slices"
	"time"
)

// Kind is a kind of violation.
type Kind string

const (
	// Overlap is a grant during another lease.
	Overlap Kind = "overlap"
	// NotTold is a holder that was still at work when its name went to another.
	NotTold Kind = "not told"
	// TokenOrder is a token that is not above all earlier ones.
	TokenOrder Kind = "token order"
	// Stuck is a name that stayed busy with no lease on it.
	Stuck Kind = "stuck"
)

// Violation is one broken promise, and how long it lasted.
type Violation struct {
	Kind Kind          `json:"kind"`
	From time.Duration `json:"from_ns"`
	To   time.Duration `json:"to_ns"`
	// First is the earlier lease and Second the later. Stuck has neither.
	First  Lease `json:"first,omitzero"`
	Second Lease `json:"second,omitzero"`
}

// Counts are the findings that add up over trials.
type Counts struct {
	Overlaps   int `json:"overlaps"`
	NotTold    int `json:"not_told_in_time"`
	TokenOrder int `json:"tokens_out_of_order"`
	Stuck      int `json:"stuck"`
	// LostPlain and LostFenced are the additions that a counter took and does not show.
	LostPlain  int `json:"lost_without_fence"`
	LostFenced int `json:"lost_with_fence"`
	// Refused is the number of writes that the fence turned away.
	Refused int `json:"refused_by_fence"`
}

// Plus returns the sum of both.
func (c Counts) Plus(d Counts) Counts {
	return Counts{
		c.Overlaps + d.Overlaps, c.NotTold + d.NotTold, c.TokenOrder + d.TokenOrder, c.Stuck + d.Stuck,
		c.LostPlain + d.LostPlain, c.LostFenced + d.LostFenced, c.Refused + d.Refused,
	}
}

// Findings are what a history shows.
type Findings struct {
	Counts
	Violations []Violation
	// Grants counts them all, Before those that came before the first fault, and
	// After those that came after the last one began. With no fault all are both.
	Grants, Before, After int
	// Span runs from the first grant to the end, and NoGrant is its longest stretch without one.
	Span, NoGrant time.Duration
}

// Check judges a history. A name is stuck if the store still calls it busy when
// the last lease has been over for longer than patience.
func Check(h History, patience time.Duration) Findings {
	leases := slices.SortedStableFunc(slices.Values(h.Leases), func(a, b Lease) int { return cmp.Compare(a.Granted, b.Granted) })
	var f Findings
	f.measure(h, leases)
	f.checkCounters(h.Writes)

	// A worker that stalled inside Lock may get a lease that is over. It never held.
	leases = slices.DeleteFunc(leases, func(l Lease) bool { return l.End() <= l.Granted })
	f.checkLeases(leases)
	f.checkProgress(h.Refusals, leases, patience)
	return f
}

func (f *Findings) found(count *int, v Violation) {
	*count++
	f.Violations = append(f.Violations, v)
}

func (f *Findings) checkLeases(leases []Lease) {
	var longest, highest Lease // of those before
	for i, l := range leases {
		if l.Granted < longest.End() {
			f.found(&f.Overlaps, Violation{Overlap, l.Granted, min(l.End(), longest.End()), longest, l})
		}
		if l.End() > longest.End() {
			longest = l
		}
		if i > 0 && l.Token <= highest.Token {
			f.found(&f.TokenOrder, Violation{TokenOrder, l.Granted, l.Granted, highest, l})
		} else {
			highest = l
		}
		if i+1 < len(leases) && leases[i+1].Granted < l.Left {
			f.found(&f.NotTold, Violation{NotTold, leases[i+1].Granted, l.Left, l, leases[i+1]})
		}
	}
}

func (f *Findings) checkProgress(refusals []Refusal, leases []Lease, patience time.Duration) {
	var free, asked time.Duration
	for _, l := range leases {
		free = max(free, l.End())
	}
	for _, r := range refusals {
		asked = max(asked, r.Asked)
	}
	if asked-free > patience {
		f.found(&f.Stuck, Violation{Kind: Stuck, From: free, To: asked})
	}
}

// checkCounters compares each counter's last value with the additions that it took.
func (f *Findings) checkCounters(writes []Write) {
	for i, w := range writes {
		f.LostPlain = i + 1 - w.Plain
		if w.Refused {
			f.Refused++
		} else {
			f.LostFenced = i + 1 - f.Refused - w.Fenced
		}
	}
}

func (f *Findings) measure(h History, leases []Lease) {
	f.Grants = len(leases)
	for i, l := range leases {
		next := h.End
		if i+1 < len(leases) {
			next = leases[i+1].Granted
		}
		f.Span, f.NoGrant = h.End-leases[0].Granted, max(f.NoGrant, next-l.Granted)
		if !slices.ContainsFunc(h.Faults, func(x Fault) bool { return x.From <= l.Granted }) {
			f.Before++
		}
		if !slices.ContainsFunc(h.Faults, func(x Fault) bool { return x.From >= l.Granted }) {
			f.After++
		}
	}
}
