// Command bench measures anylock beside each store's own lock libraries, on
// throw-away servers. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"time"
)

var (
	rounds   = flag.Int("rounds", 5, "turns that each library gets at each load")
	turn     = flag.Duration("turn", time.Second, "length of a turn; a hot one takes three")
	scale    = flag.Bool("scale", false, "measure anylock's cost at scale instead")
	profile  = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	ofStore  = pattern("stores")
	ofLoad   = pattern("loads")
	ofLocker = pattern("libraries")
)

func pattern(name string) *regexp.Regexp {
	chosen := regexp.MustCompile("")
	flag.TextVar(chosen, name, chosen, "only the "+name+" that match this `regexp`")
	return chosen
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	if *rounds < 1 || *turn <= 0 {
		return errors.New("-rounds and -turn must be positive")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	measure := compare
	if *scale {
		measure = atScale
	}
	var known []string
	found := false
	for _, s := range stores {
		known = append(known, s.name)
		if !ofStore.MatchString(s.name) {
			continue
		}
		found = true
		t, err := s.start(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("\n%s\n\n", s.name)
		if err := errors.Join(measure(ctx, s, t), t.close()); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if !found {
		return fmt.Errorf("-stores matches none of %q", known)
	}
	return nil
}
