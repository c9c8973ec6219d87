package cli

import "time"

// periodStart returns when the period of length d that holds t began, by the clock of
// t's location. Periods that divide a day count from midnight, and weeks from
// Monday.
//
// When clocks go back, a period longer than the change goes on, so a day has one
// start; shorter ones come round again. When clocks go forward past a period's
// start, it starts at the change.
func periodStart(t time.Time, d time.Duration) time.Time {
	wall := wallStart(t, d)
	start := wall.Add(-zoneOffset(t)).In(t.Location())
	change, _ := t.ZoneBounds()
	if change.IsZero() {
		return start
	}
	before := change.Add(-time.Nanosecond)
	if d > zoneOffset(before)-zoneOffset(t) && wallStart(before, d).Equal(wall) {
		return periodStart(before, d)
	}
	if start.Before(change) {
		return change
	}
	return start
}

// widestZones is how far apart two clocks can be: from UTC-12 to UTC+14.
const widestZones = 26 * time.Hour

// earliestStart returns the earliest time at which a period of another zone can begin
// and still count as the one that begins at start.
//
// Any that begins after the previous period here overlaps this one, and counts. But
// zones differ by little more than a day, so an earlier start is that of last week,
// say, wherever it is from.
func earliestStart(start time.Time, d time.Duration) time.Time {
	afterPrevious := periodStart(start.Add(-time.Nanosecond), d).Add(time.Millisecond)
	if limit := start.Add(-widestZones); d > 2*widestZones && limit.After(afterPrevious) {
		return limit
	}
	if afterPrevious.After(start) { // a change of the clocks cut the previous period short
		return start
	}
	return afterPrevious
}

// wallStart is what the clock read at the start of t's period, written as UTC.
func wallStart(t time.Time, d time.Duration) time.Time { return t.UTC().Add(zoneOffset(t)).Truncate(d) }

func zoneOffset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
