package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
)

// A plot's size, and the edges of the area within its axes, in pixels.
const (
	plotWidth, plotHeight = 380.0, 220.0
	plotLeft, plotRight   = 62.0, 352.0
	plotTop, plotBottom   = 24.0, 180.0
)

// plot is an SVG element with the offered load along its x axis.
type plot struct {
	strings.Builder
	steps      []result.Step // by target
	maxX, maxY float64
}

func goodputCurve(l result.Load) string {
	p := newPlot(l, "Goodput", max(peakGoodput(l), l.Capacity), rate)
	// Up to the top of the plot, a store that kept up would follow this line.
	all := min(p.maxX, p.maxY)
	p.line("ideal", p.x(0), p.y(0), p.x(all), p.y(all))
	p.series("served", func(s result.Step) (float64, bool) { return s.Goodput, true })
	return p.end()
}

func latencyCurve(l result.Load) string {
	var slowest time.Duration
	for _, s := range l.Steps {
		slowest = max(slowest, s.Latency.P99, s.RefusalLatency.P99)
	}
	p := newPlot(l, "p99", max(slowest, l.Deadline).Seconds()*1000, func(ms float64) string { return rate(ms) + " ms" })
	deadline := p.y(l.Deadline.Seconds() * 1000)
	p.line("limit", plotLeft, deadline, plotRight, deadline)
	p.series("refused", func(s result.Step) (float64, bool) {
		return s.RefusalLatency.P99.Seconds() * 1000, s.RefusalLatency.Samples > 0
	})
	p.series("served", func(s result.Step) (float64, bool) { return s.Latency.P99.Seconds() * 1000, s.Latency.Samples > 0 })
	return p.end()
}

// newPlot draws the axes, and marks the capacity. highest must fit on the y axis.
func newPlot(l result.Load, title string, highest float64, label func(float64) string) *plot {
	p := &plot{steps: slices.Clone(l.Steps)}
	slices.SortStableFunc(p.steps, func(a, b result.Step) int { return cmp.Compare(a.Target, b.Target) })
	busiest := slices.MaxFunc(p.steps, func(a, b result.Step) int { return cmp.Compare(a.Offered, b.Offered) })
	xs, ys := ticks(busiest.Offered), ticks(highest)
	p.maxX, p.maxY = xs[len(xs)-1], ys[len(ys)-1]

	fmt.Fprintf(p, `<svg class="curve" viewBox="0 0 %.0f %.0f" role="img" aria-label="%s against offered load">`+"\n", plotWidth, plotHeight, title)
	for _, y := range ys {
		p.line("grid", plotLeft, p.y(y), plotRight, p.y(y))
		p.text("end", plotLeft-8, p.y(y)+4, label(y))
	}
	for _, x := range xs {
		p.line("grid", p.x(x), plotBottom, p.x(x), plotBottom+4)
		p.text("middle", p.x(x), plotBottom+18, rate(x))
	}
	p.text("middle", (plotLeft+plotRight)/2, plotHeight-5, "calls offered a second")
	if l.Capacity <= p.maxX {
		p.line("capacity", p.x(l.Capacity), plotTop-6, p.x(l.Capacity), plotBottom)
		p.text("middle", p.x(l.Capacity), plotTop-11, "capacity")
	}
	return p
}

// ticks returns round numbers from zero to highest or just above, at most six.
func ticks(highest float64) []float64 {
	interval := math.Pow(10, math.Floor(math.Log10(max(highest/5, 1))))
	for _, factor := range []float64{1, 2, 5, 10} {
		if 5*factor*interval >= highest {
			interval *= factor
			break
		}
	}
	all := []float64{0, interval}
	for all[len(all)-1] < highest {
		all = append(all, float64(len(all))*interval)
	}
	return all
}

func (p *plot) x(value float64) float64 { return plotLeft + value/p.maxX*(plotRight-plotLeft) }
func (p *plot) y(value float64) float64 { return plotBottom - value/p.maxY*(plotBottom-plotTop) }

func (p *plot) line(class string, x1, y1, x2, y2 float64) {
	fmt.Fprintf(p, `<line class="%s" x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>`+"\n", class, x1, y1, x2, y2)
}

func (p *plot) text(anchor string, x, y float64, text string) {
	fmt.Fprintf(p, `<text text-anchor="%s" x="%.1f" y="%.1f">%s</text>`+"\n", anchor, x, y, text)
}

// series draws a point for each step that has a value, and joins those of neighbouring steps.
func (p *plot) series(class string, value func(result.Step) (float64, bool)) {
	var lastX, lastY float64
	joined := false
	for _, s := range p.steps {
		v, ok := value(s)
		x, y := p.x(s.Offered), p.y(v)
		if ok {
			fmt.Fprintf(p, `<circle class="%s" cx="%.1f" cy="%.1f" r="2.5"/>`+"\n", class, x, y)
		}
		if ok && joined {
			p.line(class, lastX, lastY, x, y)
		}
		lastX, lastY, joined = x, y, ok
	}
}

func (p *plot) end() string { return p.String() + "</svg>" }
