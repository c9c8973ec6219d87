// Handover takes a lock in a web request and frees it in a queue worker. The order stays
// locked while its job waits in the queue, so a second request for it is refused.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/membackend"
)

// job is what goes through the queue. A handle is a string, so any queue can carry it.
type job struct {
	Order string
	Lock  anylock.Handle
}

func main() {
	ctx := context.Background()
	server, worker := open(ctx), open(ctx)
	defer server.Close()
	defer worker.Close()
	queue := make(chan job, 10)

	post := func() {
		answer := httptest.NewRecorder()
		refund(server, queue).ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodPost, "/refund?order=42", nil))
		fmt.Println("server:", http.StatusText(answer.Code))
	}
	post()
	post()

	// Queues deliver a job twice now and then. Its handle works only once.
	first := <-queue
	for range 2 {
		if err := work(ctx, worker, first); err != nil {
			fmt.Println("worker:", err)
		}
	}
	post()
}

// open stands for a process of its own. With a real store's URL, it can be one.
func open(ctx context.Context) *anylock.Client {
	locks, err := anylock.Open(ctx, "memory://shop")
	if err != nil {
		log.Fatal(err)
	}
	return locks
}

func refund(locks *anylock.Client, queue chan<- job) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		order := r.FormValue("order")
		// The TTL must cover the job's time in the queue.
		err := locks.Do(r.Context(), "orders:"+order, func(ctx context.Context, l anylock.Lease) error {
			handle, err := locks.Detach(ctx, l)
			if err == nil {
				queue <- job{Order: order, Lock: handle}
			}
			return err
		}, anylock.WithTTL(time.Minute), anylock.WithMaxWait(0))

		switch {
		case errors.Is(err, anylock.ErrBusy):
			w.WriteHeader(http.StatusConflict)
		case err != nil:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			w.WriteHeader(http.StatusAccepted)
		}
	}
}

func work(ctx context.Context, locks *anylock.Client, j job) error {
	// From here on the lease is renewed, so a short TTL will do.
	l, err := locks.Resume(ctx, j.Lock, anylock.WithTTL(15*time.Second))
	if errors.Is(err, anylock.ErrLost) {
		fmt.Println("worker: the lock of order", j.Order, "has been used, or has run out")
		return nil
	}
	if err != nil {
		return err
	}
	fmt.Println("worker: refunds order", j.Order, "with token", l.Token())
	return l.Unlock(ctx)
}
