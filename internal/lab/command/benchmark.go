package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/bench"
	"github.com/anylock/anylock/internal/lab/report"
	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/lab/trial"
)

// benchmark is a run of the bench command.
type benchmark struct {
	outputs
	urls            []string
	deployments     []trial.Store
	duration, delay time.Duration
	plan            *bench.Plan // nil if no rate is offered

	stores  []result.Store
	failure error // the exit that the last store to fail calls for
}

func (m *benchmark) run(ctx context.Context) error {
	started := time.Now()
	benches, err := m.openURLs()
	if err != nil {
		return err
	}
	for _, b := range benches {
		m.add(ctx, result.Store{Name: b.Store}, func(s *result.Store) error {
			err := m.measure(ctx, b, s)
			b.Settle()
			return errors.Join(err, b.Close())
		})
	}
	for _, d := range m.deployments {
		m.add(ctx, result.Store{Name: d.Name, Title: d.Title}, func(s *result.Store) error { return m.startAndMeasure(ctx, d, s) })
	}
	for _, b := range benches {
		if err := b.Tidy(); err != nil {
			m.failed(b.Store, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	run := result.Bench{Machine: bench.Machine(), Started: started.UTC(), Took: time.Since(started), Delay: m.delay, Stores: m.stores}
	if m.json != stdout && m.html != stdout {
		report.BenchText(os.Stdout, run, m.style())
	}
	err = errors.Join(
		write(m.json, func(w io.Writer) error { return json.NewEncoder(w).Encode(run.Stores) }),
		write(m.html, func(w io.Writer) error { return report.BenchHTML(w, run) }),
	)
	if err != nil {
		return exit{exitCannotWrite, err}
	}
	return m.failure
}

// openURLs refuses a mistyped URL before any store is touched.
func (m *benchmark) openURLs() ([]*bench.Bench, error) {
	benches := make([]*bench.Bench, len(m.urls))
	for i, url := range m.urls {
		b, err := bench.Open(url, m.delay)
		if err != nil {
			return nil, exit{exitUsage, fmt.Errorf("URL %d: %w", i+1, err)}
		}
		for flag, file := range map[string]string{"--json": m.json, "--html": m.html} {
			if sameFile(file, strings.TrimPrefix(b.Store, "sqlite://")) {
				return nil, fmt.Errorf("%s would overwrite %s, which is the store of URL %d", flag, file, i+1)
			}
		}
		benches[i] = b
	}
	return benches, nil
}

// add has measure fill in a store's figures, and names the store if that fails.
func (m *benchmark) add(ctx context.Context, s result.Store, measure func(*result.Store) error) {
	if ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, "[%d/%d] %s\n", len(m.stores)+1, len(m.urls)+len(m.deployments), report.Printable(s.Name))
	}
	if err := measure(&s); err != nil && ctx.Err() == nil {
		s.Unavailable = err.Error()
		m.failed(s.Name, err)
	}
	m.stores = append(m.stores, s)
}

func (m *benchmark) measure(ctx context.Context, b *bench.Bench, s *result.Store) (err error) {
	s.Speed, err = b.Measure(ctx, m.duration)
	if err == nil && m.plan != nil {
		s.Load, err = b.Offer(ctx, *m.plan)
	}
	return err
}

func (m *benchmark) startAndMeasure(ctx context.Context, store trial.Store, s *result.Store) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d, err := store.Start(ctx)
	if err != nil {
		return err
	}
	b, err := bench.Open(d.URL, m.delay)
	if err == nil {
		err = errors.Join(m.measure(ctx, b, s), b.Close())
	}
	return errors.Join(err, d.Close())
}

func (m *benchmark) failed(store string, err error) {
	say(store + ": " + strings.TrimPrefix(err.Error(), "anylock: "))
	switch {
	case errors.Is(err, anylock.ErrDenied):
		m.failure = exit{code: exitDenied}
	case errors.Is(err, anylock.ErrInvalid):
		m.failure = exit{code: exitUsage}
	default:
		m.failure = exit{code: exitUnavailable}
	}
}
