package command

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/anylock/anylock"
)

const ticks = 20

// play is the main function of this test's child processes.
func play(role string) int {
	client, err := anylock.Open(context.Background(), os.Getenv("ANYLOCK_URL"))
	if err == nil {
		defer client.Close()
		err = map[string]func(*anylock.Client) error{"cron": cron, "holder": holder}[role](client)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// cron fires a job of a millisecond for each tick, by a clock that is off.
func cron(client *anylock.Client) error {
	first, err := strconv.ParseInt(os.Args[1], 10, 64)
	if err != nil {
		return err
	}
	offset, err := time.ParseDuration(os.Args[2])
	if err != nil {
		return err
	}
	for i := range ticks {
		tick := time.UnixMilli(first).Add(time.Duration(i) * 50 * time.Millisecond)
		time.Sleep(tick.Sub(time.Now().Add(offset)))
		if _, err := client.Once(context.Background(), "job", tick, func(context.Context, anylock.Lease) error {
			fmt.Println(i)
			time.Sleep(time.Millisecond)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// holder prints its lease's Err the moment that it finds a rival has been in.
func holder(client *anylock.Client) error {
	l, err := client.Lock(context.Background(), "paused", anylock.WithTTL(ttl))
	if err != nil {
		return err
	}
	fmt.Println("holding")
	for ; ; time.Sleep(time.Millisecond) {
		if _, err := os.Stat("taken"); err == nil {
			fmt.Println(l.Err())
			return nil
		}
	}
}
