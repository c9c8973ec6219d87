package command

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock/internal/lab/bench"
	"github.com/anylock/anylock/internal/lab/trial"
)

const (
	leastTime, mostTime = 100 * time.Millisecond, 10 * time.Minute
	mostDelay           = 200 * time.Millisecond
	mostDeadline        = 10 * time.Second
	mostRate            = 1_000_000
)

type benchFlags struct {
	outputs
	stores, rates                   []string
	overload                        bool
	duration, delay, step, deadline string
}

func newBench() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench [URL...]",
		Short: "Measure latency, throughput, hand-off and overload on your own stores",
		Long: "Measure latency, throughput and hand-off on your own stores, one after another.\n" +
			"It injects no fault, and locks in a namespace of its own, which it leaves empty.\n\n" +
			"With --rate or --overload it goes on to offer calls at fixed rates, whether or not\n" +
			"the store keeps up. That slows the store's other users.",
		RunE: func(cmd *cobra.Command, urls []string) error {
			b, err := f.benchmark(cmd, urls)
			if err != nil {
				return err
			}
			return b.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.duration, "duration", "6s", "measure each store's speed for this `TIME`")
	flags.StringArrayVar(&f.stores, "stores", nil, "also start and measure these deployments of compare's, as a `LIST` with commas")
	flags.StringVar(&f.delay, "delay", "0s", "add this `TIME` each way to every TCP connection")
	flags.BoolVar(&f.overload, "overload", false, "offer rates from a quarter of the store's capacity to five times it")
	flags.StringArrayVar(&f.rates, "rate", nil, "offer these calls a second, as a `LIST` with commas")
	flags.StringVar(&f.step, "step", "3s", "measure each rate for this `TIME`")
	flags.StringVar(&f.deadline, "deadline", "500ms", "give each TryLock and Unlock of a rate this `TIME`")
	flags.StringVar(&f.json, "json", "", "write the results to `FILE`, or to stdout for -")
	f.addFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("overload", "rate")
	return cmd
}

// benchmark checks the command line.
func (f *benchFlags) benchmark(cmd *cobra.Command, urls []string) (b *benchmark, err error) {
	if strings.Contains(f.json, "://") || strings.Contains(f.html, "://") {
		return nil, errors.New("--json or --html needs a file's name, or - for stdout, before the URLs")
	}
	if len(urls) == 0 && f.stores == nil {
		return nil, errors.New("bench needs a store's URL, such as redis://localhost:6379, or --stores")
	}
	b = &benchmark{outputs: f.outputs, urls: urls}
	if b.duration, err = parseTime("duration", f.duration, leastTime, mostTime); err != nil {
		return nil, err
	}
	if b.delay, err = parseTime("delay", f.delay, 0, mostDelay); err != nil {
		return nil, err
	}
	if f.overload || f.rates != nil {
		if b.plan, err = f.plan(b.delay); err != nil {
			return nil, err
		}
	} else if cmd.Flags().Changed("step") || cmd.Flags().Changed("deadline") {
		return nil, errors.New("--step and --deadline need --rate or --overload")
	}
	if f.stores != nil {
		if b.deployments, err = choose("store", f.stores, trial.Stores, storeName); err != nil {
			return nil, err
		}
		if runtime.GOOS != "linux" {
			return nil, exit{exitUnavailable, errors.New("--stores needs Linux, to start its servers; a URL works here")}
		}
	}
	return b, f.check()
}

func (f *benchFlags) plan(delay time.Duration) (p *bench.Plan, err error) {
	p = new(bench.Plan)
	if p.Step, err = parseTime("step", f.step, leastTime, mostTime); err != nil {
		return nil, err
	}
	if p.Deadline, err = parseTime("deadline", f.deadline, 2*delay+time.Millisecond, mostDeadline); err != nil {
		return nil, err
	}
	for _, list := range f.rates {
		for word := range strings.SplitSeq(list, ",") {
			word = strings.TrimSpace(word)
			rate, err := strconv.Atoi(word)
			// A leading zero comes of 2,000, which is not two rates.
			if err != nil || rate < 1 || rate > mostRate || word[0] == '0' {
				return nil, fmt.Errorf("--rate %q must be whole numbers between 1 and %d, such as 500,2000", list, mostRate)
			}
			p.Rates = append(p.Rates, float64(rate))
		}
	}
	return p, nil
}

func parseTime(flag, text string, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil || d < least || d > most {
		return 0, fmt.Errorf("--%s %q must be a number and a unit, between %v and %v", flag, text, least, most)
	}
	return d, nil
}
