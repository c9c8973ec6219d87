package membackend

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
)

func acquire(t testing.TB, b *Backend, id string, limit int) backend.Ticket {
	t.Helper()
	ticket, err := b.Acquire(t.Context(), backend.Claim{Key: backend.Key{Name: "name"}, ID: id, Limit: limit, TTL: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	return ticket
}

// The claim ahead is a holder, and then a waiter that keeps a reader from joining another.
func TestAWaiterWakesWhenAShortenedClaimExpires(t *testing.T) {
	for _, limits := range [][]int{{backend.Exclusive}, {backend.Shared, backend.Exclusive}} {
		synctest.Test(t, func(t *testing.T) {
			b := New()
			var ahead backend.Ticket
			for i, limit := range limits {
				ahead = acquire(t, b, fmt.Sprint("ahead", i), limit)
			}
			waiter := acquire(t, b, "waiter", backend.Shared)
			time.AfterFunc(time.Second, func() {
				ahead.TTL = time.Second
				if _, err := b.Renew(t.Context(), ahead); err != nil {
					t.Error(err)
				}
			})

			start := time.Now()
			b.Wait(t.Context(), waiter)
			got, err := b.Renew(t.Context(), waiter)
			if took := time.Since(start); err != nil || !got.Held || took != 2*time.Second {
				t.Errorf("behind %v, after %v: held=%t, %v; want a grant after 2s", limits, took, got.Held, err)
			}
		})
	}
}

func TestAnExpiryWakesOnlyThoseThatItAdmits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		holder := acquire(t, b, "holder", backend.Exclusive)
		holder.TTL = time.Second
		if _, err := b.Renew(t.Context(), holder); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		woken := make(chan string, 100)
		for i := range cap(woken) {
			waiter := acquire(t, b, fmt.Sprint(i), backend.Exclusive)
			go func() {
				b.Wait(ctx, waiter)
				woken <- waiter.ID
			}()
		}
		time.Sleep(time.Minute)
		if n := len(woken); n != 1 || <-woken != "0" {
			t.Errorf("%d were woken, want just the first", n)
		}
	})
}

// BenchmarkQueue shows what a claim costs, from its arrival to its release, in queues of several lengths.
func BenchmarkQueue(b *testing.B) {
	for _, kind := range []string{"permits", "waiters"} {
		for _, n := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprint(kind, "=", n), func(b *testing.B) {
				limit := map[string]int{"permits": n, "waiters": backend.Exclusive}[kind]
				store, tickets := New(), make([]backend.Ticket, n)
				for b.Loop() {
					for i := range tickets {
						tickets[i] = acquire(b, store, fmt.Sprint(i), limit)
					}
					for _, ticket := range tickets {
						renewed, _ := store.Renew(b.Context(), ticket)
						if wasLive, _ := store.Release(b.Context(), ticket.Claim); !wasLive || !renewed.Held {
							b.Fatalf("claim %s did not hold in its turn", ticket.ID)
						}
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/claim")
			})
		}
	}
}
