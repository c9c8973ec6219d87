package bench

import (
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/membackend"
)

func TestAStepCountsWhatHappened(t *testing.T) {
	const rate = 20
	near := func(got, want float64) bool { return math.Abs(got-want) <= 1 }
	for name, c := range map[string]struct {
		down     bool
		deadline time.Duration
		want     func(result.Step) bool
	}{
		"served": {false, time.Second, func(s result.Step) bool {
			return near(s.Goodput, rate) && s.Refused == 0 && s.TimedOut == 0 && s.Lost == 0
		}},
		"refused": {true, 10 * time.Second, func(s result.Step) bool {
			return s.Goodput == 0 && s.Refused > rate/2 && s.TimedOut == 0 && s.Lost == HeldLeases
		}},
		"timed out": {true, time.Millisecond, func(s result.Step) bool {
			return s.Goodput == 0 && near(s.Refused+float64(s.TimedOut)/3, rate) && s.TimedOut > 0 && s.Lost == HeldLeases
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := membackend.New()
				client, err := anylock.New(store, anylock.WithLogger(slog.New(slog.DiscardHandler)))
				if err != nil {
					t.Fatal(err)
				}
				defer client.Close()
				defer store.SetDown(false)
				time.AfterFunc(time.Microsecond, func() { store.SetDown(c.down) })

				b := &Bench{mine: client}
				got, err := b.step(t.Context(), Plan{Step: 3 * time.Second, Deadline: c.deadline}, rate)
				if err != nil || !near(got.Offered, rate) || got.Errors != 0 || !c.want(got) {
					t.Errorf("got %+v, %v", got, err)
				}
			})
		})
	}
}
