package command

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock/internal/lab/compare"
	"github.com/anylock/anylock/internal/lab/report"
	"github.com/anylock/anylock/internal/lab/trial"
)

const fullRounds, mostRounds = 3, 100

type compareFlags struct {
	outputs
	stores, faults   []string
	full, noControls bool
	rounds           int
	seed             uint32
}

func storeName(s trial.Store) string { return s.Name }
func faultName(f trial.Fault) string { return f.Name }

func newCompare() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Start throw-away servers, break them, and report what each lock did",
		Long: "Start throw-away servers, break them, and report what each lock did. No other server is touched.\n\n" +
			"Stores:\n" + listing(trial.Stores, func(s trial.Store) (string, string) { return s.Name, s.Title }) + "\n" +
			"Faults:\n" + listing(trial.Faults, func(f trial.Fault) (string, string) { return f.Name, f.Title }),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("compare starts its own servers and takes no argument such as %q; choose with --stores a,b or measure a URL with bench", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.stores, "stores", nil, "the deployments, as a `LIST` with commas (default all)")
	flags.StringArrayVar(&f.faults, "faults", nil, "the faults, as a `LIST` with commas (default all)")
	flags.BoolVar(&f.full, "full", false, fmt.Sprintf("run every cell, for %d rounds", fullRounds))
	flags.IntVar(&f.rounds, "rounds", 1, "play each script `N` times")
	flags.Uint32Var(&f.seed, "seed", 0, "repeat the schedule of the run with seed `N` (default random)")
	flags.BoolVar(&f.noControls, "no-controls", false, "leave out the flawed locks, which need Redis")
	flags.StringVar(&f.json, "json", "", "write the results to `FILE`, or to stdout for -")
	f.addFlags(cmd)
	return cmd
}

func listing[T any](items []T, describe func(T) (name, title string)) string {
	var b strings.Builder
	for _, item := range items {
		name, title := describe(item)
		fmt.Fprintf(&b, "  %-18s %s\n", name, title)
	}
	return b.String()
}

func (f *compareFlags) run(cmd *cobra.Command) error {
	o, err := f.options(cmd)
	if err != nil {
		return err
	}
	if runtime.GOOS != "linux" {
		return exit{exitUnavailable, errors.New("compare needs Linux, to start and freeze its servers; bench works here")}
	}
	if err := f.check(); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return exit{exitUnavailable, err}
	}
	o.Worker = []string{self, workerCommand}
	o.Progress = func(line string) { fmt.Fprintln(os.Stderr, report.Printable(line)) }
	o.Progress(f.repeat(o))

	run, err := compare.Run(cmd.Context(), o)
	if err != nil {
		return err
	}
	run.Command = f.repeat(o)
	return f.deliver(run)
}

func (f *compareFlags) options(cmd *cobra.Command) (o compare.Options, err error) {
	if o.Stores, err = choose("store", f.stores, trial.Stores, storeName); err != nil {
		return o, err
	}
	if o.Faults, err = choose("fault", f.faults, trial.Faults, faultName); err != nil {
		return o, err
	}
	o.Rounds, o.Seed, o.Every = f.rounds, f.seed, f.full || f.stores != nil || f.faults != nil
	if f.full && !cmd.Flags().Changed("rounds") {
		o.Rounds = fullRounds
	}
	if o.Rounds < 1 || o.Rounds > mostRounds {
		return o, fmt.Errorf("--rounds is %d; it must be between 1 and %d", o.Rounds, mostRounds)
	}
	if !cmd.Flags().Changed("seed") {
		o.Seed = rand.Uint32N(1_000_000)
	}
	if !f.noControls {
		o.Controls = trial.Controls
	}
	for _, s := range o.Stores {
		if slices.ContainsFunc(o.Faults, func(f trial.Fault) bool { return len(f.Plans(s, 0, 1)) > 0 }) {
			return o, nil
		}
	}
	return o, fmt.Errorf("there is nothing to run: %s cannot happen to %s", names(o.Faults, faultName, " or "), names(o.Stores, storeName, " or "))
}

// repeat returns the command that plays the same schedule.
func (f *compareFlags) repeat(o compare.Options) string {
	words := []string{"anylock-lab compare"}
	add := func(wanted bool, word string) {
		if wanted {
			words = append(words, word)
		}
	}
	add(f.full, "--full")
	add(f.stores != nil, "--stores "+names(o.Stores, storeName, ","))
	add(f.faults != nil, "--faults "+names(o.Faults, faultName, ","))
	add(f.noControls, "--no-controls")
	add(f.full && o.Rounds != fullRounds || !f.full && o.Rounds != 1, fmt.Sprint("--rounds ", o.Rounds))
	return fmt.Sprint(strings.Join(words, " "), " --seed ", o.Seed)
}

// aliases are the URL schemes that differ from a store's name.
var aliases = map[string]string{"zk": "zookeeper", "k8s": "kubernetes", "postgresql": "postgres", "mysql": "mariadb"}

// tidy turns the name of a store or a fault, as typed, into the lab's own.
func tidy(word string) string {
	word = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "_", "-")
	return cmp.Or(aliases[word], word)
}

// choose returns the items that the lists name, in their own order, or all if there is no list.
func choose[T any](what string, lists []string, all []T, name func(T) string) ([]T, error) {
	if lists == nil {
		return all, nil
	}
	known := fmt.Sprintf("the known ones are %s", names(all, name, ", "))
	if strings.Contains(strings.Join(lists, ","), "://") {
		return nil, fmt.Errorf("unknown %s: it is a name and not a URL; %s", what, known)
	}
	wanted := map[string]bool{}
	for _, word := range strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if !slices.ContainsFunc(all, func(item T) bool { return name(item) == tidy(word) }) {
			return nil, fmt.Errorf("unknown %s %q; %s", what, word, known)
		}
		wanted[tidy(word)] = true
	}
	if len(wanted) == 0 {
		return nil, fmt.Errorf("--%ss names no %s; %s", what, what, known)
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted[name(item)] }), nil
}

func names[T any](items []T, name func(T) string, separator string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = name(item)
	}
	return strings.Join(words, separator)
}
