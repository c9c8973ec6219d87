package otellock_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/otellock"
	_ "github.com/anylock/anylock/membackend"
)

func ExampleInstrument() {
	kind := func(name string) string {
		kind, _, _ := strings.Cut(name, ":")
		return kind
	}
	ctx := context.Background()
	locks, err := anylock.Open(ctx, "memory://traced", otellock.Instrument(otellock.WithNameLabel(kind)))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	fmt.Println(locks.Do(ctx, "orders:42", func(_ context.Context, l anylock.Lease) error {
		// Spans started from the function's context are children of anylock.hold.
		fmt.Println("holding", l.Name())
		return nil
	}))
	// Output:
	// holding orders:42
	// <nil>
}
