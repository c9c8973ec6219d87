package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
)

// barWidth is the length of a full bar in a table, in characters.
const barWidth = 10

const loadLegend = `A call is a TryLock and its Unlock on a fresh name. Goodput counts those that succeeded, and the first p99 is of their TryLocks.
load: the rate really offered, over the capacity. A full bar is the peak goodput, or the deadline.
refused: ErrUnavailable from TryLock before its deadline. lost: leases, held beside the calls, that did not last.`

var (
	stepNames    = []string{"load", "target/s", "offered/s", "goodput/s", "p99", "refused/s", "p99", "timed out", "errors", "lost", "goroutines", "connections"}
	summaryNames = []string{"capacity/s", "peak goodput/s", "highest load", "goodput there", "p99", "refusals' p99", "lost", "goroutines", "connections"}
)

// BenchText prints the speeds, each store's steps, and last a summary of the steps.
func BenchText(w io.Writer, run result.Bench, style Style) {
	Speeds(w, run.Stores, style)
	summaries := [][]string{append([]string{"store"}, summaryNames...)}
	for _, s := range loaded(run.Stores) {
		// A bar follows the goodput, and another its p99.
		rows := [][]string{slices.Concat(stepNames[:4], []string{"", stepNames[4], ""}, stepNames[5:])}
		for _, step := range s.Load.Steps {
			row := stepFigures(s.Load, step)
			goodput := textBar(step.Goodput, peakGoodput(s.Load))
			latency := textBar(step.Latency.P99.Seconds(), s.Load.Deadline.Seconds())
			rows = append(rows, slices.Concat(row[:4], []string{goodput, row[4], latency}, row[5:]))
		}
		paragraph(w, fmt.Sprintf("%s, with a capacity of %s calls a second:", s.Name, rate(s.Load.Capacity)), style)
		table(w, rows, style)
		if err := firstError(s.Load); err != "" {
			paragraph(w, "The first of its errors: "+err, style)
		}
		summaries = append(summaries, append([]string{s.Name}, summary(s.Load)...))
	}
	table(w, summaries, style)
	if len(summaries) > 1 {
		fmt.Fprintf(w, "%s\n\n%s (%s; %v)\n", loadLegend, conditions(run), run.Machine, run.Took.Round(time.Second))
	}
}

func paragraph(w io.Writer, text string, style Style) {
	text = Printable(text)
	if style == Markdown {
		text = markdownEscaper.Replace(text)
	}
	fmt.Fprintf(w, "%s\n\n", text)
}

// textBar draws value as a share of full, in eighths of a character.
func textBar(value, full float64) string {
	if value == 0 {
		return ""
	}
	eighths := int(math.Ceil(min(value/full, 1) * barWidth * 8))
	parts := []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}
	return strings.Repeat("█", eighths/8) + parts[eighths%8]
}

// loaded returns the stores that were offered a rate.
func loaded(stores []result.Store) []result.Store {
	return slices.DeleteFunc(slices.Clone(stores), func(s result.Store) bool { return len(s.Load.Steps) == 0 })
}

// conditions says in a sentence what all the calls of a run met.
func conditions(run result.Bench) string {
	text := "No delay was added"
	if run.Delay > 0 {
		text = fmt.Sprintf("A delay of %v was added each way", run.Delay)
	}
	if stores := loaded(run.Stores); len(stores) > 0 {
		text += fmt.Sprintf(", and each TryLock and Unlock had a deadline of %v", stores[0].Load.Deadline)
	}
	return text + "."
}

func stepFigures(l result.Load, s result.Step) []string {
	return []string{
		multiple(l, s), rate(s.Target), rate(s.Offered), rate(s.Goodput), p99(s.Latency), rate(s.Refused), p99(s.RefusalLatency),
		strconv.Itoa(s.TimedOut), strconv.Itoa(s.Errors), strconv.Itoa(s.Lost), rate(float64(s.Goroutines)), strconv.Itoa(s.Connections),
	}
}

// summary has the figures at the highest load. Its last three are over all steps.
func summary(l result.Load) []string {
	var highest result.Step
	var lost, goroutines, connections int
	for _, s := range l.Steps {
		if s.Target >= highest.Target {
			highest = s
		}
		lost += s.Lost
		goroutines = max(goroutines, s.Goroutines)
		connections = max(connections, s.Connections)
	}
	share := "–"
	if peak := peakGoodput(l); peak > 0 {
		share = fmt.Sprintf("%.0f%% of peak", 100*highest.Goodput/peak)
	}
	return []string{
		rate(l.Capacity), rate(peakGoodput(l)), multiple(l, highest), share, p99(highest.Latency), p99(highest.RefusalLatency),
		strconv.Itoa(lost), rate(float64(goroutines)), strconv.Itoa(connections),
	}
}

func multiple(l result.Load, s result.Step) string {
	return fmt.Sprintf("%.2f×", s.Offered/l.Capacity)
}

func p99(s result.Spread) string {
	if s.Samples == 0 {
		return "–"
	}
	return span(s.P99)
}

func peakGoodput(l result.Load) (peak float64) {
	for _, s := range l.Steps {
		peak = max(peak, s.Goodput)
	}
	return peak
}

func firstError(l result.Load) string {
	for _, s := range l.Steps {
		if s.FirstError != "" {
			return s.FirstError
		}
	}
	return ""
}
