package anylock_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/membackend"
)

func TestEachOutageIsOneWarningForALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		store := membackend.New()
		locks, err := anylock.New(store, anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		if err == nil {
			_, err = locks.Lock(t.Context(), "x")
		}
		if err != nil {
			t.Fatal(err)
		}
		for range 2 {
			store.SetDown(true)
			time.Sleep(8 * time.Second)
			store.SetDown(false)
			time.Sleep(time.Second)
		}
		_ = locks.Close()
		synctest.Wait()
		if n := strings.Count(log.String(), "renewal failed"); n != 2 {
			t.Errorf("two outages gave %d warnings", n)
		}
	})
}
