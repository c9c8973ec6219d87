// Cron starts three processes that all schedule one job, with clocks that
// disagree. Each tick runs once.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/sqlbackend/sqlite"
)

const (
	period = 200 * time.Millisecond
	ticks  = 5
	// planEnv tells a child process its lag, its first tick and its store.
	planEnv = "CRON_EXAMPLE_PLAN"
)

func main() {
	run := startHosts
	if os.Getenv(planEnv) != "" {
		run = host
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// host is what each process runs.
func host(ctx context.Context) error {
	var (
		lag   time.Duration
		first int64
		url   string
	)
	if _, err := fmt.Sscanf(os.Getenv(planEnv), "%d %d %q", &lag, &first, &url); err != nil {
		return err
	}
	locks, err := anylock.Open(ctx, url)
	if err != nil {
		return err
	}
	defer locks.Close()

	for i := range ticks {
		// A tick is when the job was due, on which hosts agree, and not when they woke.
		tick := time.UnixMilli(first).Add(time.Duration(i) * period)
		time.Sleep(time.Until(tick) + lag)
		_, err := locks.Once(ctx, "report", tick, func(context.Context, anylock.Lease) error {
			fmt.Println("tick", i+1, "ran")
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func startHosts(ctx context.Context) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "cron")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)

	first, url := time.Now().Add(period).UnixMilli(), "sqlite://"+filepath.Join(folder, "locks.db")
	for _, lag := range []time.Duration{0, period / 4, period / 2} {
		cmd := exec.CommandContext(ctx, self)
		cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d %d %q", planEnv, lag, first, url))
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Start(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cmd.Wait()) }()
	}
	return nil
}
