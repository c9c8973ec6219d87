package anylock_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

var errJob = errors.New("the job failed")

func TestDoKeepsTheLockUntilTheFunctionReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		err := w.c.Do(w.timeout(time.Second), "a", func(ctx context.Context, l anylock.Lease) error {
			<-ctx.Done()
			w.is(ctx.Err(), context.DeadlineExceeded)
			time.Sleep(3 * ttl)
			w.is(l.Err(), nil)
			w.busy(w.rival)
			return errJob
		})
		w.is(err, errJob)
		w.expect(w.claims("a") == 0, "the name was not released")
	})
}

func TestDoReleasesOnPanic(t *testing.T) {
	inWorld(t, func(w *world) {
		defer func() {
			w.expect(recover() == "boom", "the panic was swallowed")
			w.take(w.rival, "a")
		}()
		_ = w.c.Do(w.ctx, "a", func(context.Context, anylock.Lease) error { panic("boom") })
	})
}

func TestDoReportsALoss(t *testing.T) {
	inWorld(t, func(w *world) {
		err := w.c.Do(w.ctx, "a", func(ctx context.Context, _ anylock.Lease) error {
			w.store.Lose("a")
			w.is(context.Cause(ctx), anylock.ErrLost)
			return errJob
		})
		w.is(err, anylock.ErrLost)
		w.is(err, errJob)

		// Only the release finds out about this one.
		err = w.c.Do(w.ctx, "b", func(ctx context.Context, _ anylock.Lease) error {
			entries, _ := w.rival.Inspect(ctx, "b")
			return w.rival.ForceRelease(ctx, "b", entries[0].ID)
		})
		w.is(err, anylock.ErrLost)
	})
}

func TestDoLogsAFailedRelease(t *testing.T) {
	inWorld(t, func(w *world) {
		var log bytes.Buffer
		c := w.client(w.store, anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		w.is(c.Do(w.ctx, "a", func(context.Context, anylock.Lease) error {
			w.store.SetDown(true)
			return nil
		}), nil)
		w.expect(strings.Contains(log.String(), "release failed"), "the log has %q", log.String())
	})
}

func TestCloseWaitsForFunctionsWithinBounds(t *testing.T) {
	for runsOn, closeTakes := range map[time.Duration]time.Duration{time.Second: time.Second, 10 * time.Second: 5 * time.Second, time.Minute: 5 * time.Second} {
		inWorld(t, func(w *world) {
			done := make(chan error)
			go func() {
				done <- w.c.Do(w.ctx, "a", func(ctx context.Context, _ anylock.Lease) error {
					<-ctx.Done()
					time.Sleep(runsOn)
					return nil
				})
			}()
			synctest.Wait()
			w.take(w.c, "idle")
			next := make(chan time.Time, 1)
			go func() {
				_, _ = w.rival.Lock(w.ctx, "a")
				next <- time.Now()
			}()
			start := time.Now()
			w.takes(closeTakes, closeTakes, func() { w.is(w.c.Close(), nil) })
			w.take(w.rival, "idle")
			passed := (<-next).Sub(start)
			w.expect(passed == min(runsOn, ttl), "a function that ran on for %v kept its name for %v", runsOn, passed)
			w.is(<-done, anylock.ErrClosed)

			w.is(w.c.Close(), nil)
			w.is(w.c.Ping(w.ctx), anylock.ErrClosed)
			w.is(w.c.Do(w.ctx, "b", nothing), anylock.ErrClosed)
			_, err := w.c.Once(w.ctx, "b", time.Now(), nothing)
			w.is(err, anylock.ErrClosed)
		})
	}
}

func TestLeadOutlastsLossAndOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		var terms []anylock.Token
		err := w.c.Lead(w.ctx, "a", func(ctx context.Context, l anylock.Lease) error {
			switch terms = append(terms, l.Token()); len(terms) {
			case 1:
				w.store.Lose("a")
			case 2:
				w.store.SetDown(true)
				time.AfterFunc(10*ttl, func() { w.store.SetDown(false) })
			default:
				return errJob
			}
			<-ctx.Done()
			return ctx.Err()
		})
		w.is(err, errJob)
		w.expect(len(terms) == 3 && slices.IsSorted(terms), "the terms had the tokens %v", terms)

		w.take(w.rival, "a")
		w.is(w.c.Lead(w.timeout(time.Minute), "a", untilEnded), context.DeadlineExceeded)
	})
}

func TestOnceSkipsEarlierTicksAndRefusesWildOnes(t *testing.T) {
	inWorld(t, func(w *world) {
		now := time.Now()
		for _, c := range []struct {
			after time.Duration
			runs  bool
		}{{0, true}, {time.Microsecond, false}, {-time.Hour, false}, {time.Millisecond, true}, {time.Hour, true}} {
			ran, err := w.c.Once(w.ctx, "a", now.Add(c.after), nothing)
			w.expect(err == nil && ran == c.runs, "the tick at %v gave %v, %v", c.after, ran, err)
		}
		for _, tick := range []time.Time{{}, now.Add(61 * time.Minute)} {
			_, err := w.c.Once(w.ctx, "a", tick, nothing)
			w.is(err, anylock.ErrInvalid)
		}

		_, err := w.store.Mark(w.ctx, backend.Key{Namespace: "anylock", Name: "b"}, now.Add(2*time.Hour).UnixMilli())
		w.is(err, nil)
		_, err = w.c.Once(w.ctx, "b", now, nothing)
		w.is(err, anylock.ErrInvalid)
		w.says(err, "forget the mark")
	})
}

func TestOnceWaitsForAnEarlierTicksJob(t *testing.T) {
	inWorld(t, func(w *world) {
		go func() {
			_, _ = w.rival.Once(w.ctx, "a", time.Now(), func(context.Context, anylock.Lease) error {
				time.Sleep(time.Minute)
				return nil
			})
		}()
		time.Sleep(time.Second)
		w.takes(59*time.Second, 59*time.Second, func() {
			ran, err := w.c.Once(w.ctx, "a", time.Now(), nothing)
			w.expect(ran && err == nil, "Once gave %v, %v", ran, err)
		})
	})
}

func TestTraceSeesEachStepOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		type key struct{}
		steps := make(chan string, 1000)
		step := func(name string) func(error) { return func(error) { steps <- name } }
		c := w.client(w.store, anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace {
			return anylock.Trace{
				Refused: step("refused"), RenewFailed: step("renewal failed"), Ended: step("ended"), Lost: step("lost"),
				Granted: func(ctx context.Context, _ anylock.Token) context.Context {
					return context.WithValue(ctx, key{}, "span")
				},
			}
		}))
		w.is(c.Do(w.ctx, "a", func(ctx context.Context, _ anylock.Lease) error {
			w.expect(ctx.Value(key{}) == "span", "the function's context lacks the trace's value")
			w.busy(c)
			w.store.SetDown(true)
			<-ctx.Done()
			return nil
		}), anylock.ErrLost)
		synctest.Wait()

		var got []string
		for len(steps) > 0 {
			got = append(got, <-steps)
		}
		got = slices.CompactFunc(got, func(a, b string) bool { return a == b && a == "renewal failed" })
		w.expect(slices.Equal(got, []string{"refused", "renewal failed", "ended", "lost"}), "the steps were %q", got)
	})
}

func TestEveryTraceIsCalled(t *testing.T) {
	inWorld(t, func(w *world) {
		type key string
		var ended []key
		trace := func(name key) anylock.ClientOption {
			return anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace {
				return anylock.Trace{
					Granted: func(ctx context.Context, _ anylock.Token) context.Context { return context.WithValue(ctx, name, name) },
					Ended:   func(error) { ended = append(ended, name) },
				}
			})
		}
		silent := anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace { return anylock.Trace{} })
		l := w.take(w.client(w.store, trace("first"), silent, trace("second")), "a")
		w.expect(l.Context().Value(key("first")) != nil && l.Context().Value(key("second")) != nil, "the context lacks a trace's value")
		w.is(l.Unlock(w.ctx), nil)
		w.expect(slices.Equal(ended, []key{"first", "second"}), "the end was told to %q", ended)
	})
}

func TestOnceNeverJoinsALease(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.c.Once(w.take(w.c, "a").Context(), "a", time.Now(), nothing, anylock.Reentrant())
		w.is(err, anylock.ErrDeadlock)
	})
}

func TestHookThatPanicsLeavesNoClaimAndDoesNotHoldUpClose(t *testing.T) {
	fail := func(error) { panic("hook") }
	for hook, start := range map[string]func() anylock.Trace{
		"start": func() anylock.Trace { panic("hook") },
		"Granted": func() anylock.Trace {
			return anylock.Trace{Granted: func(context.Context, anylock.Token) context.Context { panic("hook") }}
		},
		"Refused": func() anylock.Trace { return anylock.Trace{Refused: fail} },
		"Ended":   func() anylock.Trace { return anylock.Trace{Ended: fail} },
		"Lost":    func() anylock.Trace { return anylock.Trace{Lost: fail} },
	} {
		inWorld(t, func(w *world) {
			c, err := anylock.New(w.store, anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace { return start() }))
			w.is(err, nil)
			panics := 0
			survive := func(f func()) {
				defer func() {
					if recover() != nil {
						panics++
					}
				}()
				f()
			}
			survive(func() { _ = c.Do(w.ctx, "done", nothing) })
			w.expect(w.claims("done") == 0, "%s: Do left its claim", hook)
			survive(func() {
				_ = c.Do(w.ctx, "removed", func(context.Context, anylock.Lease) error {
					entries, _ := w.rival.Inspect(w.ctx, "removed")
					return w.rival.ForceRelease(w.ctx, "removed", entries[0].ID)
				})
			})
			for _, name := range []string{"a", "a", "b"} {
				survive(func() { _, _ = c.TryLock(w.ctx, name) })
			}
			w.takes(0, 0, func() { survive(func() { _ = c.Close() }) })
			w.expect(panics > 0 && w.claims("a")+w.claims("b") == 0, "%s: %d panics, and Close left a claim", hook, panics)
		})
	}
}

func TestFreeOnError(t *testing.T) {
	inWorld(t, func(w *world) {
		opts := []anylock.Option{anylock.WithMinHold(time.Minute), anylock.FreeOnError(), anylock.WithMaxWait(0)}
		func() {
			defer func() { w.expect(recover() == "bug", "the panic was swallowed") }()
			_ = w.c.Do(w.ctx, "a", func(context.Context, anylock.Lease) error { panic("bug") }, opts...)
		}()
		w.is(w.c.Do(w.ctx, "a", nothing, opts...), nil)
		w.busy(w.rival)
		_, err := w.c.Lock(w.ctx, "b", opts...)
		w.says(err, "give it to Do")
	})
}

func TestDoAllEndsWithAnyLease(t *testing.T) {
	inWorld(t, func(w *world) {
		err := w.c.DoAll(w.ctx, []string{"b", "a"}, func(ctx context.Context, all *anylock.Leases) error {
			w.is(w.c.Do(ctx, "b", nothing), anylock.ErrDeadlock)
			w.store.Lose("b")
			w.is(context.Cause(ctx), anylock.ErrLost)
			w.is(all.Err(), anylock.ErrLost)
			w.busy(w.rival)
			return nil
		})
		w.is(err, anylock.ErrLost)
		w.expect(w.claims("a") == 0, "a claim is left")
	})
}

func TestObserveEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		all := func(ctx context.Context, name string) (errs []error) {
			for _, err := range w.c.Observe(ctx, name) {
				errs = append(errs, err)
			}
			return errs
		}
		w.expect(len(all(w.timeout(time.Minute), "a")) == 1, "a name that stays free was yielded more than once")
		w.is(all(w.ctx, "")[0], anylock.ErrInvalid)
		time.AfterFunc(time.Minute, func() { _ = w.c.Close() })
		w.is(all(w.ctx, "a")[1], anylock.ErrClosed)
	})
}
