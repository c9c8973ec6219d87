//go:build slow

package lab_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
)

func TestBenchDrawsOverloadOfAFarStore(t *testing.T) {
	const delay = 10 * time.Millisecond
	u := newUser(t)
	p := u.run(0, "bench", "--stores=redis-volatile", "--overload", "--delay="+delay.String(), "--duration=100ms", "--step=300ms",
		"--json=load.json", "--html=load.html")
	u.leftNothing()
	has(t, &p.Stdout, "goodput/s", "█", "of peak")

	var stores []result.Store
	must(t, json.Unmarshal([]byte(u.Read("load.json")), &stores))
	load := stores[0].Load
	first, last := load.Steps[0], load.Steps[len(load.Steps)-1]
	if first.Goodput == 0 || first.Latency.Median < 2*delay || first.Connections == 0 || first.Goroutines == 0 {
		t.Errorf("the first step is %+v", first)
	}
	if last.Target != 5*load.Capacity || last.Offered == 0 {
		t.Errorf("the capacity is %.0f, and the last step %+v", load.Capacity, last)
	}
	u.browse("load.html", func(got layout) {
		if got.Curves != 2 {
			t.Errorf("the page has %d curves, want 2", got.Curves)
		}
	})
}
