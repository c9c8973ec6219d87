// Package report shows what the lab found: as tables, as one page, and as pictures.
package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
)

// Printable writes as an escape each rune that a terminal could act on.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// span shows a time to two or three digits.
func span(d time.Duration) string {
	switch ms := d.Seconds() * 1000; {
	case ms >= 999.5:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case ms >= 9.95:
		return fmt.Sprintf("%.0f ms", ms)
	case ms >= 0.995:
		return fmt.Sprintf("%.1f ms", ms)
	case ms >= 0.00995:
		return fmt.Sprintf("%.2f ms", ms)
	default:
		return fmt.Sprintf("%.1f µs", ms*1000)
	}
}

// rate shows a rate to three digits, with its thousands marked.
func rate(r float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(r, 'g', 3, 64), 64)
	digits := strconv.FormatFloat(rounded, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

// verdict is a cell's text in the matrix.
func verdict(c result.Cell) string {
	switch {
	case c.Verdict == result.NoSuchFault:
		return "–"
	case c.Contradicts:
		return string(c.Verdict) + " (!)"
	}
	return c.Outcome()
}

var figureNames = []string{"overlaps", "not told", "tokens out of order", "lost, no fence", "lost, fenced", "no grant", "grants/s", "trials"}

// figures returns a cell's figures. Zeros that no trial stands behind are left out.
func figures(c result.Cell) []string {
	row := []string{
		strconv.Itoa(c.Overlaps), strconv.Itoa(c.NotTold), strconv.Itoa(c.TokenOrder),
		strconv.Itoa(c.LostPlain), strconv.Itoa(c.LostFenced), span(c.NoGrant), rate(c.GrantsPerSecond), strconv.Itoa(c.Exercised),
	}
	if c.Exercised < len(c.Trials) {
		row[len(row)-1] += fmt.Sprint(" of ", len(c.Trials))
	}
	for i, figure := range row {
		if c.Exercised == 0 && (figure == "0" || figure == span(0)) {
			row[i] = "–"
		}
	}
	return row
}

var speedNames = []string{"lock+unlock", "p99", "locks/s", "hand-off", "p99"}

func speeds(s result.Speed) []string {
	if s.Throughput == 0 {
		return []string{"–", "–", "–", "–", "–"}
	}
	return []string{span(s.Latency.Median), span(s.Latency.P99), rate(s.Throughput), span(s.HandOff.Median), span(s.HandOff.P99)}
}

func caught(c result.Control) string {
	switch {
	case c.Unavailable != "":
		return "not run"
	case c.Caught:
		return "caught: " + string(c.Sign)
	}
	return "NOT CAUGHT"
}

// conclusion sums a run up in a sentence.
func conclusion(run result.Run) string {
	var cells, trials, contradictions, controls int
	for _, s := range run.Stores {
		for _, c := range s.Cells {
			cells, trials = cells+min(c.Exercised, 1), trials+c.Exercised
			if c.Contradicts {
				contradictions++
			}
		}
	}
	for _, c := range run.Controls {
		if c.Caught {
			controls++
		}
	}
	caught := fmt.Sprintf("%d of %d controls caught", controls, len(run.Controls))
	if len(run.Controls) == 0 {
		caught = "no controls run"
	}
	return fmt.Sprintf("%s exercised in %s; %s; %s of the guarantees.", plural(cells, "cell", "cells"), plural(trials, "trial", "trials"),
		caught, plural(contradictions, "contradiction", "contradictions"))
}
