package report

import (
	_ "embed" // the page
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/lab/bench"
	"github.com/anylock/anylock/internal/lab/result"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"verdict": verdict, "tone": tone, "figures": figures, "speeds": speeds, "caught": caught, "rate": rate, "plural": plural,
	"anchor":  func(parts ...string) string { return strings.ReplaceAll(strings.Join(parts, "."), "/", ".") },
	"drawn":   drawn,
	"stories": stories,
	// draw escapes every text that it writes.
	"wide":   func(e episode) template.HTML { return template.HTML(draw(e.Timeline, e.Title, wide)) },
	"narrow": func(e episode) template.HTML { return template.HTML(draw(e.Timeline, e.Title, narrow)) },
}).Parse(pageHTML))

type view struct {
	result.Run
	CSS                     template.CSS
	Conclusion              string
	Duration                time.Duration
	Chart                   []band
	Groups                  []group
	FigureNames, SpeedNames []string
	Goroutines              int
}

// group is a run of timelines under one heading.
type group struct {
	Title, Lead string
	Episodes    []episode
}

// HTML writes one page, which has no script and loads nothing.
func HTML(w io.Writer, run result.Run) error {
	groups := []group{
		{Title: "Two holders", Lead: "The store granted a name that was still held."},
		{Title: "A holder that acted too late", Lead: "No store can stop a paused holder from going on. Only the fence can."},
		{Title: "The controls", Lead: "What each flawed lock did."},
	}
	for _, e := range episodes(run) {
		i := 0
		if e.Control {
			i = 2
		} else if e.Overlaps+e.TokenOrder+e.Stuck == 0 {
			i = 1
		}
		groups[i].Episodes = append(groups[i].Episodes, e)
	}
	return page.Execute(w, view{
		Run: run, CSS: template.CSS(pageCSS + timelineCSS), Conclusion: conclusion(run), Duration: run.Took.Round(time.Second),
		Chart: chart(run), Groups: slices.DeleteFunc(groups, func(g group) bool { return len(g.Episodes) == 0 }),
		FigureNames: figureNames, SpeedNames: speedNames, Goroutines: bench.Goroutines,
	})
}

// tone is a cell's class.
func tone(c result.Cell) string {
	switch {
	case c.Contradicts:
		return "wrong"
	case c.Verdict == result.Held:
		return "good"
	case c.Verdict == result.NeedsFence:
		return "warn"
	case c.Verdict == result.NotExercised || c.Forced && c.Verdict == result.TwoHolders:
		return "void"
	case c.Verdict == result.NotRun || c.Verdict == result.NoSuchFault:
		return "blank"
	}
	return "bad"
}

// drawn reports whether the cell has a timeline.
func drawn(c result.Cell) bool {
	return slices.ContainsFunc(c.Trials, func(t result.Trial) bool { return t.Timeline != nil })
}

// stories tells what the cell's trials did.
func stories(c result.Cell) string {
	var all []string
	for _, t := range c.Trials {
		if !slices.Contains(all, t.Story) {
			all = append(all, t.Story)
		}
	}
	return strings.Join(all, " Or: ")
}
