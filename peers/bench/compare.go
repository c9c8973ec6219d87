package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A metric is one figure of a sample.
type metric struct {
	unit string
	of   func(sample) float64
	best func([]float64) float64
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

var metrics = []metric{
	{"grants/s", func(s sample) float64 { return s.rate }, slices.Max[[]float64]},
	{"p99 wait, ms", func(s sample) float64 { return milliseconds(s.p99) }, slices.Min[[]float64]},
	{"worst wait, ms", func(s sample) float64 { return milliseconds(s.worst) }, slices.Min[[]float64]},
	{"least served, % of the mean", func(s sample) float64 { return 100 * s.leastShare }, slices.Max[[]float64]},
	{"writes for 100 grants", func(s sample) float64 { return 100 * s.writes }, slices.Min[[]float64]},
}

// compare has a store's libraries take turns at each load, and prints a table.
func compare(ctx context.Context, s store, t target) error {
	libraries := slices.DeleteFunc(slices.Clone(s.libraries), func(l library) bool { return !ofLocker.MatchString(l.name) })
	if len(libraries) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer table.Flush()
	for _, lib := range libraries {
		fmt.Fprint(table, "\t", lib.name)
	}
	fmt.Fprintln(table, "\tanylock ÷ best peer")

	for _, l := range s.loads {
		if !ofLoad.MatchString(l.name) {
			continue
		}
		samples := make([][]sample, len(libraries))
		for round := range *rounds {
			for i := range libraries {
				i = (i + round) % len(libraries) // none always follows the same one
				got, err := l.take(ctx, libraries[i], t)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", libraries[i].name, l.name, err)
				}
				samples[i] = append(samples[i], got)
			}
		}
		for _, m := range metrics {
			if m.of(samples[0][0]) > 0 {
				fmt.Fprintf(table, "%s: %s\t%s\n", l.name, m.unit, m.row(libraries, samples))
			}
		}
	}
	return nil
}

// row gives each library's median, with half the distance between its quartiles,
// and then the ratio of the medians.
func (m metric) row(libraries []library, samples [][]sample) string {
	var cells []string
	medians := map[role][]float64{}
	for i, lib := range libraries {
		var values []float64
		for _, s := range samples[i] {
			values = append(values, m.of(s))
		}
		slices.Sort(values)
		n := len(values)
		median := (values[(n-1)/2] + values[n/2]) / 2
		medians[lib.role] = append(medians[lib.role], median)
		cells = append(cells, fmt.Sprintf("%.0f ±%.0f%%", median, 50*(values[n-1-n/4]-values[n/4])/median))
	}
	if len(medians[ours]) > 0 && len(medians[peer]) > 0 {
		cells = append(cells, fmt.Sprintf("%.2f", medians[ours][0]/m.best(medians[peer])))
	}
	return strings.Join(cells, "\t")
}
