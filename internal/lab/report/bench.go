package report

import (
	_ "embed" // the page
	"html/template"
	"io"
	"time"

	"github.com/anylock/anylock/internal/lab/bench"
	"github.com/anylock/anylock/internal/lab/result"
)

var (
	//go:embed bench.html
	benchHTML string
	//go:embed curve.css
	curveCSS string
)

var benchPage = template.Must(template.New("bench").Funcs(template.FuncMap{
	"speeds": speeds, "rate": rate, "stepFigures": stepFigures, "summary": summary, "firstError": firstError,
	// The curves have no text but our own.
	"goodputCurve": func(l result.Load) template.HTML { return template.HTML(goodputCurve(l)) },
	"latencyCurve": func(l result.Load) template.HTML { return template.HTML(latencyCurve(l)) },
}).Parse(benchHTML))

// BenchHTML writes the page of a bench, which has no script and loads nothing.
func BenchHTML(w io.Writer, run result.Bench) error {
	return benchPage.Execute(w, struct {
		result.Bench
		CSS                                 template.CSS
		Conditions                          string
		Duration                            time.Duration
		Loaded                              []result.Store
		SpeedNames, StepNames, SummaryNames []string
		Goroutines, HeldLeases              int
	}{
		Bench: run, CSS: template.CSS(pageCSS + curveCSS), Conditions: conditions(run), Duration: run.Took.Round(time.Second),
		Loaded: loaded(run.Stores), SpeedNames: speedNames, StepNames: stepNames, SummaryNames: summaryNames,
		Goroutines: bench.Goroutines, HeldLeases: bench.HeldLeases,
	})
}
