package gocronlock_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/gocronlock"
	_ "github.com/anylock/anylock/membackend"
)

func ExampleLocker() {
	locks, err := anylock.Open(context.Background(), "memory://locker")
	check(err)
	defer locks.Close()

	locker, err := gocronlock.NewLocker(locks, 50*time.Millisecond)
	check(err)
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
	check(err)

	ran := make(chan string)
	_, err = scheduler.NewJob(gocron.DurationJob(200*time.Millisecond), gocron.NewTask(func() { ran <- "report sent" }),
		gocron.WithName("report"), gocron.WithLimitedRuns(1))
	check(err)
	scheduler.Start()
	fmt.Println(<-ran)
	check(scheduler.Shutdown())
	// Output: report sent
}

func ExampleElector() {
	ctx, stepDown := context.WithCancel(context.Background())
	locks, err := anylock.Open(ctx, "memory://elector")
	check(err)
	defer locks.Close()
	defer stepDown()

	elector, err := gocronlock.NewElector(locks, "scheduler", 10*time.Millisecond)
	check(err)
	go func() { check(elector.Run(ctx)) }()
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
	check(err)

	ran := make(chan string)
	_, err = scheduler.NewJob(gocron.DurationJob(100*time.Millisecond), gocron.NewTask(func(ctx context.Context) {
		select {
		case ran <- "the leader sent the report":
		case <-ctx.Done():
		}
	}))
	check(err)
	scheduler.Start()
	fmt.Println(<-ran)
	check(scheduler.Shutdown())
	// Output: the leader sent the report
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
