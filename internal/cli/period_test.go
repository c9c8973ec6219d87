package cli

import (
	"cmp"
	"testing"
	"time"
	_ "time/tzdata"
)

// Havana's clocks change at midnight, and Lord Howe's by half an hour.
var zones = []string{"UTC", "Europe/Berlin", "Europe/Helsinki", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}

// year calls f for each quarter of an hour of 2026 in a zone.
func year(t *testing.T, zone string, f func(now time.Time)) {
	loc, err := time.LoadLocation(zone)
	if err != nil {
		t.Fatal(err)
	}
	for now := time.Date(2026, 1, 1, 0, 0, 1, 0, loc); now.Year() == 2026; now = now.Add(15 * time.Minute) {
		f(now)
	}
}

func TestDayHasOneStart(t *testing.T) {
	for _, zone := range zones {
		starts := map[int]time.Time{}
		year(t, zone, func(now time.Time) {
			start := periodStart(now, 24*time.Hour)
			if first, ok := starts[now.YearDay()]; ok && !first.Equal(start) || start.YearDay() != now.YearDay() {
				t.Fatalf("at %v the day starts at %v; earlier that day it started at %v", now, start, first)
			}
			starts[now.YearDay()] = start
		})
		if len(starts) != 365 {
			t.Errorf("%s has %d days", zone, len(starts))
		}
	}
}

// A start that fell would make Once skip ticks, and one ahead would block them.
func TestStartNeverFallsNorRunsAhead(t *testing.T) {
	for _, zone := range zones {
		for _, d := range []time.Duration{7 * time.Minute, time.Hour, 90 * time.Minute, 2 * time.Hour, 6 * time.Hour, 168 * time.Hour} {
			var last time.Time
			year(t, zone, func(now time.Time) {
				start := periodStart(now, d)
				if start.Before(last) || start.After(now) || now.Sub(start) > d+time.Hour {
					t.Fatalf("at %v the period of %v starts at %v, after one at %v", now, d, start, last)
				}
				last = start
			})
		}
	}
}

func TestEveryHourIsAPeriod(t *testing.T) {
	starts := map[int64]bool{}
	year(t, "Europe/Berlin", func(now time.Time) { starts[periodStart(now, time.Hour).Unix()] = true })
	if len(starts) != 365*24 {
		t.Errorf("the year has %d hours", len(starts))
	}
}

func TestWeekStartsOnMonday(t *testing.T) {
	year(t, "Europe/Helsinki", func(now time.Time) {
		if start := periodStart(now, 168*time.Hour); start.Weekday() != time.Monday || start.Hour() != 0 {
			t.Fatalf("at %v the week starts at %v", now, start)
		}
	})
}

// A period that counted its predecessor as itself would be skipped.
func TestEarliestIsAfterThePreviousStart(t *testing.T) {
	for _, zone := range zones {
		for _, d := range []time.Duration{time.Millisecond, 7 * time.Minute, time.Hour, 90 * time.Minute, 6 * time.Hour, 24 * time.Hour, 48 * time.Hour, 168 * time.Hour} {
			var last time.Time
			year(t, zone, func(now time.Time) {
				start := periodStart(now, d)
				if earliest := earliestStart(start, d); earliest.After(start) || start.After(last) && !earliest.After(last) {
					t.Fatalf("the period of %v at %v counts from %v, after one at %v", d, start, earliest, last)
				}
				last = start
			})
		}
	}
}

func TestAnyTwoZonesRunOncePerPeriod(t *testing.T) {
	type period struct{ start, earliest time.Time }
	const quarter = 15 * time.Minute
	first := time.Date(2025, 12, 31, 0, 0, 1, 0, time.UTC)
	others := append(zones, "Pacific/Kiritimati", "Pacific/Pago_Pago")
	for _, d := range []time.Duration{24 * time.Hour, 168 * time.Hour} {
		periods := map[string][]period{} // of each zone, at each quarter of an hour from first
		for _, zone := range others {
			loc, err := time.LoadLocation(zone)
			if err != nil {
				t.Fatal(err)
			}
			for now := first; now.Sub(first) < 367*24*time.Hour; now = now.Add(quarter) {
				start := periodStart(now.In(loc), d)
				periods[zone] = append(periods[zone], period{start, earliestStart(start, d)})
			}
		}
		for _, here := range zones {
			var from, to int
			year(t, here, func(now time.Time) {
				to = int(now.Sub(first) / quarter)
				from = cmp.Or(from, to)
			})
			for _, there := range others {
				var mark time.Time
				var runs int
				both := [...][]period{periods[here], periods[there]}
				for i := from; i <= to; i++ {
					for _, zone := range both {
						if mark.Before(zone[i].earliest) {
							mark = zone[i].start
							runs++
						}
					}
				}
				// The year's ends can each cut a period.
				if least := int(365 * 24 * time.Hour / d); runs < least || runs > least+2 {
					t.Errorf("%s and %s ran %d periods of %v in a year", here, there, runs, d)
				}
			}
		}
	}
}
