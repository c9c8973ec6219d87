package main

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"time"
)

// runWithFaults runs the commands until done is closed. Each in turn is paused past the TTL, and then each is killed.
func runWithFaults(ctx context.Context, commands map[string][]string, done <-chan struct{}) error {
	running := map[string]*exec.Cmd{}
	start := func(who string) error {
		running[who] = exec.Command(commands[who][0], commands[who][1:]...)
		return running[who].Start()
	}
	kill := func(who string) {
		if p := running[who]; p != nil && p.Process != nil {
			_, _ = p.Process.Kill(), p.Wait()
		}
	}
	signal := func(who, signal string) error {
		return exec.Command("sh", "-c", "kill -"+signal+" "+strconv.Itoa(running[who].Process.Pid)).Run()
	}
	everyone := slices.Sorted(maps.Keys(commands))
	for _, who := range everyone {
		defer kill(who)
		if err := start(who); err != nil {
			return err
		}
	}

	for i := 0; ; i++ {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(400 * time.Millisecond):
		}
		who := everyone[i%len(everyone)]
		var err error
		switch i / len(everyone) {
		case 0:
			fmt.Println("pausing", who)
			if err = signal(who, "STOP"); err == nil {
				time.Sleep(ttl * 5 / 4)
				err = signal(who, "CONT")
			}
		case 1:
			fmt.Println("killing", who)
			kill(who)
			err = start(who)
		}
		if err != nil {
			return err
		}
	}
}
