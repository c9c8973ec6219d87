package report

import (
	_ "embed" // the pictures' style
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/result"
)

//go:embed timeline.css
var timelineCSS string

// A picture's measures, in pixels.
const (
	wide, narrow = 860.0, 330.0
	gutter       = 52.0 // for the lanes' names
	edge         = 10.0
	lane         = 26.0
	bar          = 16.0
	letter       = 6.6 // at least the mean width of one
	lanes        = 3
)

// Picture writes the first timeline of the cell "store/fault" as an SVG file.
func Picture(w io.Writer, run result.Run, cell string) error {
	var known []string
	for _, e := range episodes(run) {
		if e.Cell == cell {
			svg := strings.Replace(draw(e.Timeline, e.Title, wide), ">", "><style>"+timelineCSS+`</style><rect class="paper" width="100%" height="100%"/>`, 1)
			_, err := fmt.Fprintln(w, svg)
			return err
		}
		known = append(known, e.Cell)
	}
	return fmt.Errorf("the run has no timeline of %q; it has these: %s", cell, strings.Join(slices.Compact(known), ", "))
}

type canvas struct {
	strings.Builder
	*result.Timeline
	width float64
}

// draw returns an SVG element with a row for each step of the fault, a lane for each
// worker, and one for the fenced counter.
func draw(t *result.Timeline, title string, width float64) string {
	c := &canvas{Timeline: t, width: width}
	top := edge + float64(len(t.Faults))*lane + 20
	counter := top + lanes*lane
	axis := counter + lane + 18
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" class="timeline" viewBox="0 0 %.0f %.0f" role="img" aria-label="%s">`+"\n",
		width, axis+24, html.EscapeString(Printable(title)))
	c.axis(axis)
	c.faults()
	c.violations(top, counter)
	c.leases(top)
	c.writes(counter)
	c.WriteString("</svg>")
	return c.String()
}

func (c *canvas) x(at time.Duration) float64 {
	share := float64(min(max(at, c.From), c.End)-c.From) / float64(max(c.End-c.From, 1))
	return gutter + share*(c.width-gutter-edge)
}

// box returns the outline of a stretch of time, never too thin to see.
func (c *canvas) box(from, to time.Duration, y, height float64) string {
	width := max(c.x(to)-c.x(from), 1.2)
	return fmt.Sprintf("M%.1f %.0fh%.1fv%.0fh%.1fz", c.x(from), y, width, height, -width)
}

func (c *canvas) path(class, outline string) {
	if outline != "" {
		fmt.Fprintf(c, `<path class="%s" d="%s"/>`+"\n", class, outline)
	}
}

func textWidth(text string) float64 { return letter * float64(utf8.RuneCountInString(text)) }

// label writes text from x on, or as near as keeps it in the picture.
func (c *canvas) label(class string, x, y float64, text string) {
	x = max(min(x, c.width-edge-textWidth(text)), 2)
	fmt.Fprintf(c, `<text class="%s" x="%.0f" y="%.0f">%s</text>`+"\n", class, x, y, html.EscapeString(Printable(text)))
}

func (c *canvas) axis(y float64) {
	step := 100 * time.Millisecond
	for i := 0; float64(step)/float64(max(c.End-c.From, 1))*(c.width-gutter) < 64; i++ {
		step = time.Duration(float64(step) * []float64{2, 2.5, 2}[i%3]) // 1, 2, 5, 10
	}
	for at := time.Duration(0); at <= c.End-c.From; at += step {
		x, text := c.x(c.From+at), fmt.Sprintf("%g s", float64(at.Milliseconds())/1000)
		c.path("grid", fmt.Sprintf("M%.1f %.0fV%.0f", x, edge, y))
		c.label("faint", x-textWidth(text)/2, y+14, text)
	}
}

func (c *canvas) faults() {
	c.label("faint", 2, edge+21, "fault")
	for i, f := range c.Faults {
		y := edge + float64(i)*lane
		c.path("fault", c.box(f.From, max(f.To, f.From+(c.End-c.From)/200), y+15, 6))
		c.label("ink", c.x(f.From), y+11, f.What)
	}
}

// violations shades each overlap across the workers' lanes, and names the gravest violation.
func (c *canvas) violations(top, bottom float64) {
	for _, v := range c.Violations {
		if v.Kind != history.NotTold {
			c.path("breach", c.box(v.From, v.To, top, bottom-top))
		}
	}
	if len(c.Violations) == 0 {
		return
	}
	v := gravestFirst(c.Violations)[0]
	class, text := "alarm", map[history.Kind]string{
		history.Overlap: "two holders", history.TokenOrder: "a lower token", history.Stuck: "busy, with no holder",
	}[v.Kind]
	if v.Kind == history.NotTold {
		class, text = "warning", history.WorkerName(v.First.Worker)+" has not been told"
	}
	c.label(class, c.x(v.From), top-5, text)
}

func (c *canvas) leases(top float64) {
	y := func(worker int) float64 { return top + float64(worker)*lane + (lane-bar)/2 }
	for worker := range lanes {
		c.label("faint", 2, y(worker)+12, history.WorkerName(worker))
	}
	var held, stale strings.Builder
	for _, l := range c.Leases {
		held.WriteString(c.box(l.Granted, l.End(), y(l.Worker), bar))
		if c.x(l.Left)-c.x(l.End()) > 1 {
			stale.WriteString(c.box(l.End(), l.Left, y(l.Worker), bar))
		}
	}
	c.path("stale", stale.String())
	c.path("lease", held.String())
	for _, l := range c.Leases {
		if text := "token " + l.Token.String(); textWidth(text)+16 < c.x(l.End())-c.x(l.Granted) {
			c.label("inverse", c.x(l.Granted)+5, y(l.Worker)+12, text)
		}
		if text := "lease over"; textWidth(text)+8 < c.x(l.Left)-c.x(l.End()) {
			c.label("warning", c.x(l.End())+5, y(l.Worker)+12, text)
		}
	}
}

func (c *canvas) writes(y float64) {
	c.label("faint", 2, y+17, "writes")
	var taken, refused strings.Builder
	for _, w := range c.Writes {
		if !w.Refused {
			taken.WriteString(c.box(w.At, w.At, y+8, 10))
			continue
		}
		if text := "the fence refuses " + history.WorkerName(w.Worker); refused.Len() == 0 {
			c.label("alarm", c.x(w.At)-textWidth(text)/2, y+lane+10, text)
		}
		fmt.Fprintf(&refused, "M%.1f %.0fl12 12m0 -12l-12 12", c.x(w.At)-6, y+7)
	}
	c.path("write", taken.String())
	c.path("refused", refused.String())
}
