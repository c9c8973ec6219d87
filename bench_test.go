package anylock_test

import (
	"context"
	"testing"

	"github.com/anylock/anylock"
)

// These show what the core costs, since the memory backend costs next to nothing.

func BenchmarkLockUnlock(b *testing.B) {
	ctx, locks := open()
	defer locks.Close()
	b.ReportAllocs()
	for b.Loop() {
		l, err := locks.Lock(ctx, "name")
		if err == nil {
			err = l.Unlock(ctx)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkDo(b *testing.B) {
	ctx, locks := open()
	defer locks.Close()
	b.ReportAllocs()
	for b.Loop() {
		if err := locks.Do(ctx, "name", func(context.Context, anylock.Lease) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
}
