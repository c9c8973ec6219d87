package report

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/result"
)

const hostile = "\"><script>alert(1)</script>\x1b[2J|"

// hostileRun has an overlap and a refused write, and markup in every text.
func hostileRun() result.Run {
	const s = time.Second
	trial := result.Trial{Story: hostile}
	trial.Record(history.History{
		Leases: []history.Lease{{Token: 1, Granted: s, ValidUntil: 9 * s, Left: 4 * s}, {Worker: 1, Token: 2, Granted: 3 * s, ValidUntil: 9 * s, Left: 3*s + s/2}},
		Writes: []history.Write{{Worker: 1, Token: 2, At: 3 * s, Plain: 1, Fenced: 1}, {Token: 1, At: 4 * s, Plain: 1, Fenced: 1, Refused: true}},
		Faults: []history.Fault{{What: hostile, From: 2 * s, To: 2 * s}}, End: 5 * s,
	}, s, nil)
	cell := result.Cell{Fault: "fault", Trials: []result.Trial{trial}}
	cell.Judge()
	return result.Run{
		Command: hostile, Machine: hostile, Faults: []result.Fault{{Name: "fault", Title: hostile}},
		Stores: []result.Store{
			{Name: "store", Title: hostile, Cells: []result.Cell{cell}, Speed: result.Speed{Throughput: 1}},
			{Name: hostile, Unavailable: hostile, Cells: []result.Cell{cell}},
		},
		Controls: []result.Control{{Name: hostile, Title: hostile, Caught: true, Cell: cell}},
	}
}

func TestTextStaysText(t *testing.T) {
	var page, picture, plain, markdown strings.Builder
	if err := HTML(&page, hostileRun()); err != nil || strings.Contains(page.String(), "<script") {
		t.Errorf("the page has a script, or the error %v", err)
	}
	if err := Picture(&picture, hostileRun(), "store/fault"); err != nil || strings.Contains(picture.String(), "<script") {
		t.Errorf("the picture has a script, or the error %v", err)
	}
	if err := xml.Unmarshal([]byte(picture.String()), new(struct{})); err != nil {
		t.Errorf("the picture is not XML: %v", err)
	}
	Text(&plain, hostileRun(), Plain)
	if strings.Contains(plain.String(), "\x1b") {
		t.Errorf("the terminal gets an escape: %q", &plain)
	}
	Speeds(&markdown, hostileRun().Stores, Markdown)
	if !strings.Contains(markdown.String(), `\<script>`) || !strings.Contains(markdown.String(), `\|`) {
		t.Errorf("the table has markup: %q", &markdown)
	}
}

func TestAnEpisodeInWords(t *testing.T) {
	const want = "A and B both held the name for 500 ms. The fence refused A's write with token 1. Updates lost: 1 without the fence, 0 with it."
	if got := strings.Join(episodes(hostileRun())[0].Account(), " "); got != want {
		t.Errorf("got %q", got)
	}
}

func TestNoZerosWithoutATrial(t *testing.T) {
	cell := result.Cell{Trials: []result.Trial{{NotExercised: "missed"}}}
	cell.Judge()
	if got := strings.Join(figures(cell), " "); got != "– – – – – – – 0 of 1" {
		t.Errorf("got %q", got)
	}
}

func TestNumbers(t *testing.T) {
	got := []string{rate(12.4), rate(999.7), rate(1234567), span(800), span(84 * time.Microsecond), span(9960 * time.Microsecond), span(999900 * time.Microsecond)}
	if got := strings.Join(got, "; "); got != "12; 1,000; 1,230,000; 0.8 µs; 0.08 ms; 10 ms; 1.0 s" {
		t.Errorf("got %q", got)
	}
}

// collapse is a store that is fine at its capacity, and does nothing at five times that.
var collapse = result.Load{Deadline: time.Second, Capacity: 1000, Steps: []result.Step{
	{Target: 1000, Offered: 1000, Goodput: 1000, Latency: result.Spread{P99: time.Second / 4, Samples: 1}, Connections: 3},
	{Target: 5000, Offered: 4500, Refused: 4000, RefusalLatency: result.Spread{P99: time.Millisecond, Samples: 1}, Lost: 2, Goroutines: 70, FirstError: hostile},
}}

func TestABenchShowsACollapse(t *testing.T) {
	run := result.Bench{Stores: []result.Store{{Name: hostile, Load: collapse}, {Name: hostile, Unavailable: hostile}}}
	var page, plain strings.Builder
	if err := BenchHTML(&page, run); err != nil || strings.Contains(page.String(), "<script") || strings.Contains(page.String(), "NaN") {
		t.Errorf("the page has a script or a NaN, or the error %v", err)
	}
	// Two of goodput, one of latency and one of refusals: a step with no samples has no point.
	if got := strings.Count(page.String(), "<circle"); got != 4 {
		t.Errorf("the page has %d points, want 4", got)
	}
	BenchText(&plain, run, Plain)
	text := strings.Join(strings.Fields(plain.String()), " ")
	for _, want := range []string{"1.00× 1,000 1,000 1,000 ██████████ 250 ms ██▌ 0 –", "4.50× 5,000 4,500 0 – 4,000 1.0 ms", "4.50× 0% of peak – 1.0 ms 2 70 3"} {
		if !strings.Contains(text, want) || strings.Contains(text, "\x1b") {
			t.Errorf("the text lacks %q, or has an escape: %q", want, text)
		}
	}
}
