package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/anylock/anylock/internal/lab/result"
)

// band is the stores that the same number of faults broke, the fastest first.
type band struct {
	Broken int
	Stores []point
}

type point struct {
	result.Store
	// Faults names those that broke it, and Share is its speed in percent of the best.
	Faults string
	Tried  int
	Share  float64
}

// chart sets speed against safety. A store that met no fault has no place in it.
func chart(run result.Run) (bands []band) {
	var points []point
	var best float64
	for _, s := range run.Stores {
		p := point{Store: s, Faults: strings.Join(s.Broken(), ", ")}
		for _, c := range s.Cells {
			if c.Exercised > 0 && c.Fault != "none" {
				p.Tried++
			}
		}
		if s.Speed.Throughput > 0 && p.Tried+len(s.Broken()) > 0 {
			points, best = append(points, p), max(best, s.Speed.Throughput)
		}
	}
	slices.SortStableFunc(points, func(a, b point) int {
		return cmp.Or(cmp.Compare(len(a.Broken()), len(b.Broken())), cmp.Compare(b.Speed.Throughput, a.Speed.Throughput))
	})
	for _, p := range points {
		p.Share = 100 * p.Speed.Throughput / best
		if len(bands) == 0 || bands[len(bands)-1].Broken != len(p.Broken()) {
			bands = append(bands, band{Broken: len(p.Broken())})
		}
		last := &bands[len(bands)-1]
		last.Stores = append(last.Stores, p)
	}
	return bands
}
