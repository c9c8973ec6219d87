package sqlite_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/anylock/anylock"
)

// BenchmarkCrowd sends 1,000 callers at once through one name.
func BenchmarkCrowd(b *testing.B) {
	c, err := anylock.Open(b.Context(), urlOf(filepath.Join(b.TempDir(), "locks.db")))
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	for b.Loop() {
		var crowd sync.WaitGroup
		for range 1000 {
			crowd.Go(func() {
				if err := c.Do(b.Context(), "a", func(context.Context, anylock.Lease) error { return nil }); err != nil {
					b.Error(err)
				}
			})
		}
		crowd.Wait()
	}
}
