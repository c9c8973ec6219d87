package anylock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/membackend"
)

// open stands in for a call of anylock.Open with your store's URL.
func open() (context.Context, *anylock.Client) {
	locks, err := anylock.New(membackend.New())
	if err != nil {
		log.Fatal(err)
	}
	return context.Background(), locks
}

func Example() {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, "memory://shop") // or redis://, etcd://, zk://, postgres://, ...
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "orders:42", func(ctx context.Context, l anylock.Lease) error {
		fmt.Println("holding", l.Name())
		return ctx.Err() // ctx ends if the lease is lost
	})
	fmt.Println(err)
	// Output:
	// holding orders:42
	// <nil>
}

func ExampleClient_Lock() {
	ctx, locks := open()
	defer locks.Close()

	l, err := locks.Lock(ctx, "report", anylock.WithTTL(30*time.Second), anylock.WithMaxWait(time.Minute))
	if err != nil {
		fmt.Println(err)
		return
	}
	_, err = locks.TryLock(ctx, "report")
	fmt.Println("busy:", errors.Is(err, anylock.ErrBusy))
	fmt.Println(l.Unlock(ctx), l.Err())
	// Output:
	// busy: true
	// <nil> lease released
}

func ExampleClient_LockAll() {
	ctx, locks := open()
	defer locks.Close()

	accounts, err := locks.LockAll(ctx, []string{"account:bob", "account:alice"})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(accounts.Lease("account:alice").Token(), accounts.Lease("account:bob").Token())
	fmt.Println(accounts.Unlock(ctx))
	// Output:
	// 1 2
	// <nil>
}

func ExampleClient_Lead() {
	store := membackend.New()
	locks, err := anylock.New(store)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	terms := 0
	err = locks.Lead(context.Background(), "scheduler", func(ctx context.Context, _ anylock.Lease) error {
		terms++
		if terms == 1 {
			store.Lose("scheduler")
		}
		return ctx.Err()
	})
	fmt.Println(terms, "terms;", err)
	// Output: 2 terms; <nil>
}

func ExampleClient_Once() {
	ctx, locks := open()
	defer locks.Close()

	tick := time.Now().Truncate(time.Hour) // the same on every host
	send := func(context.Context, anylock.Lease) error { return nil }
	fmt.Println(locks.Once(ctx, "digest", tick, send))
	fmt.Println(locks.Once(ctx, "digest", tick, send))
	fmt.Println(locks.Forget(ctx, "digest"))
	fmt.Println(locks.Once(ctx, "digest", tick, send))
	// Output:
	// true <nil>
	// false <nil>
	// <nil>
	// true <nil>
}

func ExampleAtLeastOnce() {
	ctx, locks := open()
	defer locks.Close()

	tick := time.Now()
	for _, result := range []error{errors.New("disk full"), nil, nil} {
		fmt.Println(locks.Once(ctx, "backup", tick, func(context.Context, anylock.Lease) error { return result }, anylock.AtLeastOnce()))
	}
	// Output:
	// true disk full
	// true <nil>
	// false <nil>
}

func ExampleShared() {
	ctx, locks := open()
	defer locks.Close()

	_, first := locks.TryLock(ctx, "catalog", anylock.Shared())
	_, second := locks.TryLock(ctx, "catalog", anylock.Shared())
	_, writer := locks.TryLock(ctx, "catalog")
	fmt.Println(first, second, errors.Is(writer, anylock.ErrBusy))
	// Output: <nil> <nil> true
}

func ExamplePermits() {
	ctx, locks := open()
	defer locks.Close()

	for range 3 {
		_, err := locks.TryLock(ctx, "exports", anylock.Permits(2))
		fmt.Println("granted:", err == nil)
	}
	// Output:
	// granted: true
	// granted: true
	// granted: false
}

func ExampleWithMinHold() {
	ctx, locks := open()
	defer locks.Close()

	submit := func(context.Context, anylock.Lease) error { return nil }
	for range 2 {
		err := locks.Do(ctx, "payment:7f3a", submit, anylock.WithMaxWait(0), anylock.WithMinHold(time.Minute))
		fmt.Println("duplicate:", errors.Is(err, anylock.ErrBusy))
	}
	// Output:
	// duplicate: false
	// duplicate: true
}

func ExampleWithMaxHold() {
	ctx, locks := open()
	defer locks.Close()

	err := locks.Do(ctx, "import", func(ctx context.Context, _ anylock.Lease) error {
		<-ctx.Done() // a job that hangs
		return nil
	}, anylock.WithMaxHold(50*time.Millisecond))
	fmt.Println(errors.Is(err, anylock.ErrLost))
	// Output: true
}

func ExampleManualRenew() {
	ctx, locks := open()
	defer locks.Close()

	fmt.Println(locks.Do(ctx, "import", func(ctx context.Context, l anylock.Lease) error {
		for range 3 {
			// A batch that hangs stops the renewals, which frees the name.
			if err := l.Renew(ctx); err != nil {
				return err
			}
		}
		return nil
	}, anylock.ManualRenew()))
	// Output: <nil>
}

func ExampleReentrant() {
	ctx, locks := open()
	defer locks.Close()

	fmt.Println(locks.Do(ctx, "cart:9", func(ctx context.Context, outer anylock.Lease) error {
		return locks.Do(ctx, "cart:9", func(_ context.Context, inner anylock.Lease) error {
			fmt.Println("same token:", inner.Token() == outer.Token())
			return nil
		}, anylock.Reentrant())
	}))
	// Output:
	// same token: true
	// <nil>
}

func ExampleClient_List() {
	ctx, locks := open()
	defer locks.Close()
	if _, err := locks.Lock(ctx, "jobs/stuck", anylock.WithOwner("worker-3")); err != nil {
		fmt.Println(err)
	}

	for e, err := range locks.List(ctx, "jobs/") {
		if err == nil {
			err = locks.ForceRelease(ctx, e.Name, e.ID)
		}
		fmt.Println(e.Name, e.Owner, err)
	}
	fmt.Println(locks.Inspect(ctx, "jobs/stuck"))
	// Output:
	// jobs/stuck worker-3 <nil>
	// [] <nil>
}

func ExampleClient_Check() {
	ctx, locks := open()
	defer locks.Close()

	warnings, err := locks.Check(ctx)
	for _, w := range warnings {
		fmt.Println(w.Problem)
	}
	fmt.Println(err)
	// Output:
	// the locks are in this process's memory, so they exclude no other process
	// <nil>
}

func ExampleMigrate() {
	ctx, from := open()
	to, err := anylock.New(membackend.New(), anylock.WithEpoch(1))
	if err != nil {
		log.Fatal(err)
	}
	both, err := anylock.Migrate(from, to)
	if err != nil {
		log.Fatal(err)
	}
	defer both.Close()

	fmt.Println(both.Do(ctx, "stock", func(context.Context, anylock.Lease) error {
		_, inOld := from.TryLock(ctx, "stock")
		_, inNew := to.TryLock(ctx, "stock")
		fmt.Println(errors.Is(inOld, anylock.ErrBusy), errors.Is(inNew, anylock.ErrBusy))
		return nil
	}))
	// Output:
	// true true
	// <nil>
}

func ExampleClient_DoAll() {
	ctx, locks := open()
	defer locks.Close()

	err := locks.DoAll(ctx, []string{"account:2", "account:1"}, func(_ context.Context, l *anylock.Leases) error {
		fmt.Println("transfer, with the tokens", l.Lease("account:1").Token(), "and", l.Lease("account:2").Token())
		return nil
	})
	fmt.Println(err)
	// Output:
	// transfer, with the tokens 1 and 2
	// <nil>
}

func ExampleFreeOnError() {
	ctx, locks := open()
	defer locks.Close()

	for _, outcome := range []error{errors.New("card declined"), nil, nil} {
		err := locks.Do(ctx, "submit:42", func(context.Context, anylock.Lease) error { return outcome },
			anylock.WithMinHold(time.Minute), anylock.FreeOnError(), anylock.WithMaxWait(0))
		fmt.Println("duplicate:", errors.Is(err, anylock.ErrBusy))
	}
	// Output:
	// duplicate: false
	// duplicate: false
	// duplicate: true
}

func ExampleClient_Detach() {
	ctx, locks := open()
	defer locks.Close()

	l, _ := locks.Lock(ctx, "deploy", anylock.WithTTL(10*time.Minute))
	handle, _ := locks.Detach(ctx, l)

	// In any process:
	resumed, _ := locks.Resume(ctx, handle)
	fmt.Println("same token:", resumed.Token() == l.Token())
	_, err := locks.Resume(ctx, handle)
	fmt.Println("used:", errors.Is(err, anylock.ErrLost))
	// Output:
	// same token: true
	// used: true
}

func ExampleClient_Observe() {
	ctx, locks := open()
	defer locks.Close()

	leader, _ := locks.Lock(ctx, "scheduler", anylock.WithOwner("10.0.0.7:8080"))
	for holders, err := range locks.Observe(ctx, "scheduler") {
		switch {
		case err != nil:
			fmt.Println("the leader is unknown:", err)
		case len(holders) == 0:
			fmt.Println("there is no leader")
			return
		default:
			fmt.Println("route to", holders[0].Owner)
			_ = leader.Unlock(ctx)
		}
	}
	// Output:
	// route to 10.0.0.7:8080
	// there is no leader
}

func ExampleClient_Shutdown() {
	ctx, locks := open()

	l, _ := locks.Lock(ctx, "report")
	go func() {
		fmt.Println("the report is finished")
		_ = l.Unlock(ctx)
	}()

	patience, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	fmt.Println("shut down:", locks.Shutdown(patience))
	// Output:
	// the report is finished
	// shut down: <nil>
}
