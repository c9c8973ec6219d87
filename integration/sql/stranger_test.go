package sql_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// sharesStripeWithA returns another name in the stripe of "a".
func sharesStripeWithA() string {
	for i := 0; ; i++ {
		if name := fmt.Sprint("n", i); crc32.ChecksumIEEE([]byte("anylock:"+name))%1024 == stripeOfA {
			return name
		}
	}
}

// lockedRowStopsOneName locks the row of a holder, of the waiter that a release admits,
// and of a claim that has expired.
func lockedRowStopsOneName(t *testing.T, db database) {
	b := openBackend(t, db.url, nil)
	var others []backend.Ticket
	for i := range 40 {
		c := claim(100+i, backend.Exclusive, time.Hour)
		c.Name = fmt.Sprint(i)
		if i == 0 {
			c.Name = sharesStripeWithA()
		}
		others = append(others, acquire(t, b, c))
	}
	// whileLocked makes a call that needs the row of a claim, which is locked for a while.
	whileLocked := func(locked backend.Claim, call func(context.Context) error) {
		t.Helper()
		tx, err := db.admin.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		must(t, tx.QueryRow("SELECT turn FROM anylock_claim WHERE id = "+db.id(locked.ID)+" FOR UPDATE").Scan(new(int)))

		var waiting sync.WaitGroup
		defer waiting.Wait()
		waiting.Go(func() {
			if err := call(t.Context()); err != nil {
				t.Errorf("the call that needs the row gave %v", err)
			}
		})
		for start := time.Now(); time.Since(start) < 400*time.Millisecond; {
			must(t, kit.Each(len(others), func(i int) error {
				ctx, cancel := context.WithTimeout(t.Context(), 1900*time.Millisecond) // within the server's wait for a lock
				defer cancel()
				_, err := b.Renew(ctx, others[i])
				return err
			}))
		}
		must(t, tx.Rollback())
	}

	holder := acquire(t, b, claim(1, backend.Exclusive, time.Hour))
	waiter := acquire(t, b, claim(2, backend.Exclusive, time.Hour))
	whileLocked(holder.Claim, func(ctx context.Context) error {
		_, err := b.Renew(ctx, holder)
		return err
	})
	whileLocked(waiter.Claim, func(ctx context.Context) error {
		if wasLive, err := b.Release(ctx, holder.Claim); !wasLive {
			return fmt.Errorf("the holder was not live: %w", err)
		}
		return nil
	})
	waiter.TTL = 200 * time.Millisecond
	_, err := b.Renew(t.Context(), waiter)
	must(t, err)
	whileLocked(waiter.Claim, func(ctx context.Context) error {
		time.Sleep(waiter.TTL)
		if next, err := b.Acquire(ctx, claim(3, backend.Exclusive, time.Hour)); !next.Held {
			return fmt.Errorf("the next claim does not hold: %w", err)
		}
		return nil
	})
}
