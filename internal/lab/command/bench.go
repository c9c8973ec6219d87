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

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/bench"
	"github.com/anylock/anylock/internal/lab/report"
	"github.com/anylock/anylock/internal/lab/result"
)

const leastTime, mostTime = 100 * time.Millisecond, 10 * time.Minute

func newBench() *cobra.Command {
	var o outputs
	var duration string
	cmd := &cobra.Command{
		Use:   "bench URL...",
		Short: "Measure latency, throughput and hand-off on your own stores",
		Long: "Measure latency, throughput and hand-off on your own stores, one after another.\n" +
			"It injects no fault, and locks in a namespace of its own, which it leaves empty.",
		RunE: func(cmd *cobra.Command, urls []string) error {
			if len(urls) == 0 {
				return errors.New("bench needs a store's URL, such as redis://localhost:6379")
			}
			d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(duration), "")))
			if err != nil || d < leastTime || d > mostTime {
				return fmt.Errorf("--duration %q must be a number and a unit, such as 10s, between %v and %v", duration, leastTime, mostTime)
			}
			if strings.Contains(o.json, "://") {
				return errors.New("--json needs a file's name, or - for stdout, before the URLs")
			}
			if err := o.check(); err != nil {
				return err
			}
			return runBench(cmd.Context(), urls, d, o)
		},
	}
	cmd.Flags().StringVar(&duration, "duration", "6s", "measure each store for this `TIME`")
	cmd.Flags().StringVar(&o.json, "json", "", "write the results to `FILE`, or to stdout for -")
	cmd.Flags().BoolVar(&o.markdown, "markdown", false, "print the table in Markdown")
	return cmd
}

func runBench(ctx context.Context, urls []string, d time.Duration, o outputs) error {
	// A mistyped URL is refused before any store is touched.
	benches := make([]*bench.Bench, len(urls))
	for i, url := range urls {
		b, err := bench.Open(url)
		if err != nil {
			return exit{exitUsage, fmt.Errorf("URL %d: %w", i+1, err)}
		}
		if sameFile(o.json, strings.TrimPrefix(b.Store, "sqlite://")) {
			return fmt.Errorf("--json would overwrite %s, which is the store of URL %d", o.json, i+1)
		}
		benches[i] = b
	}

	var failure error
	failed := func(b *bench.Bench, err error) {
		say(b.Store + ": " + strings.TrimPrefix(err.Error(), "anylock: "))
		switch {
		case errors.Is(err, anylock.ErrDenied):
			failure = exit{code: exitDenied}
		case errors.Is(err, anylock.ErrInvalid):
			failure = exit{code: exitUsage}
		default:
			failure = exit{code: exitUnavailable}
		}
	}
	stores := make([]result.Store, len(benches))
	for i, b := range benches {
		if ctx.Err() == nil {
			fmt.Fprintf(os.Stderr, "[%d/%d] %s\n", i+1, len(benches), report.Printable(b.Store))
		}
		speed, err := b.Measure(ctx, d)
		stores[i] = result.Store{Name: b.Store, Speed: speed}
		if err = errors.Join(err, b.Close()); err != nil && ctx.Err() == nil {
			stores[i].Unavailable = err.Error()
			failed(b, err)
		}
	}
	for _, b := range benches {
		if err := b.Tidy(); err != nil {
			failed(b, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	if o.json != stdout {
		report.Speeds(os.Stdout, stores, o.style())
	}
	if err := write(o.json, func(w io.Writer) error { return json.NewEncoder(w).Encode(stores) }); err != nil {
		return exit{exitCannotWrite, err}
	}
	return failure
}
