package history

import (
	"slices"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

const patience = 100

// lease returns one whose holder saw it live at the grant alone.
func lease(token anylock.Token, granted, validUntil, left time.Duration) Lease {
	return Lease{Token: token, Granted: granted, Live: granted, ValidUntil: validUntil, Left: left}
}

func liveAt(l Lease, live time.Duration) Lease { l.Live = live; return l }

func TestLeases(t *testing.T) {
	for name, c := range map[string]struct {
		leases []Lease
		want   Counts
	}{
		"nothing":                       {},
		"in turn":                       {leases: []Lease{lease(1, 1, 50, 10), lease(2, 11, 60, 20), lease(7, 21, 70, 30)}},
		"end to end":                    {leases: []Lease{lease(1, 1, 50, 10), lease(2, 10, 60, 20)}},
		"by the least step":             {[]Lease{lease(1, 1, 50, 11), lease(2, 10, 60, 20)}, Counts{Overlaps: 1, NotTold: 1}},
		"two inside one":                {[]Lease{lease(1, 1, 50, 40), lease(2, 10, 60, 15), lease(3, 20, 70, 25)}, Counts{Overlaps: 2, NotTold: 1}},
		"paused past its end":           {[]Lease{lease(1, 1, 50, 90), lease(2, 55, 99, 60)}, Counts{NotTold: 1}},
		"told at its end":               {leases: []Lease{lease(1, 1, 50, 51), lease(2, 55, 99, 60)}},
		"killed, then succeeded":        {leases: []Lease{lease(1, 1, 50, 0), lease(2, 55, 99, 60)}},
		"killed, and succeeded early":   {[]Lease{lease(1, 1, 50, 0), lease(2, 45, 99, 60)}, Counts{Overlaps: 1}},
		"live past its ValidUntil":      {[]Lease{liveAt(lease(1, 1, 50, 90), 80), lease(2, 55, 99, 60)}, Counts{Overlaps: 1, NotTold: 1}},
		"a token repeats":               {[]Lease{lease(5, 1, 50, 10), lease(5, 11, 60, 20)}, Counts{TokenOrder: 1}},
		"tokens start again":            {[]Lease{lease(9, 1, 50, 10), lease(1, 11, 60, 20), lease(2, 21, 70, 30), lease(10, 31, 80, 40)}, Counts{TokenOrder: 2}},
		"tokens beyond a float's reach": {leases: []Lease{lease(1<<60, 1, 50, 10), lease(1<<60+1, 11, 60, 20)}},
		"over before Lock returned":     {leases: []Lease{lease(2, 55, 99, 70), {Token: 1, Granted: 60, ValidUntil: 50, Left: 61}}},
	} {
		for range 2 { // reports from different workers arrive in any order
			if got := Check(History{Leases: c.leases}, patience).Counts; got != c.want {
				t.Errorf("%s: got %+v, want %+v", name, got, c.want)
			}
			slices.Reverse(c.leases)
		}
	}
}

func TestViolationsNameTheirLeases(t *testing.T) {
	a, b := lease(2, 1, 50, 40), lease(1, 10, 60, 15)
	want := []Violation{{NotTold, 10, 40, a, b}, {Overlap, 10, 15, a, b}, {TokenOrder, 10, 10, a, b}}
	if got := Check(History{Leases: []Lease{a, b}}, patience).Violations; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCounters(t *testing.T) {
	both := func(n int) Write { return Write{Plain: n, Fenced: n} }
	stale := Write{Plain: 1, Fenced: 1, Refused: true}
	for name, c := range map[string]struct {
		writes []Write
		want   Counts
	}{
		"in turn":                 {writes: []Write{both(1), both(2), both(3)}},
		"a stale write, refused":  {[]Write{both(1), both(2), both(3), stale}, Counts{LostPlain: 3, Refused: 1}},
		"and more after it":       {[]Write{both(1), both(2), stale, {Plain: 2, Fenced: 3}}, Counts{LostPlain: 2, Refused: 1}},
		"and itself overwritten":  {[]Write{both(1), both(2), stale, both(3)}, Counts{LostPlain: 1, Refused: 1}},
		"a stale write, let pass": {[]Write{both(1), both(2), both(1)}, Counts{LostPlain: 2, LostFenced: 2}},
	} {
		if got := Check(History{Writes: c.writes}, patience).Counts; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestStuck(t *testing.T) {
	for name, c := range map[string]struct {
		h    History
		want int
	}{
		"busy within patience": {History{Leases: []Lease{lease(1, 1, 50, 0)}, Refusals: []Refusal{{Asked: 150}}}, 0},
		"busy beyond it":       {History{Leases: []Lease{lease(1, 1, 50, 0)}, Refusals: []Refusal{{Asked: 151}, {Asked: 60}}}, 1},
		"busy with a holder":   {History{Leases: []Lease{lease(1, 1, 900, 800)}, Refusals: []Refusal{{Asked: 700}}}, 0},
		"silent, not busy":     {History{Leases: []Lease{lease(1, 1, 50, 0)}, End: 900}, 0},
	} {
		if got := Check(c.h, patience).Stuck; got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestMeasures(t *testing.T) {
	h := History{
		Leases: []Lease{lease(1, 10, 50, 11), lease(2, 20, 60, 21), lease(3, 35, 70, 36), lease(4, 80, 99, 81)},
		Faults: []Fault{{From: 30, To: 32}, {From: 40, To: 90}}, End: 100,
	}
	if f := Check(h, patience); f.Grants != 4 || f.Before != 2 || f.After != 1 || f.Span != 90 || f.NoGrant != 45 {
		t.Errorf("got %+v", f)
	}
	h.End = 200
	if f := Check(h, patience); f.NoGrant != 120 {
		t.Errorf("the silence at the end counts as %d", f.NoGrant)
	}
}
