// Duplicate refuses a form that is submitted twice, even when the first submit
// has been handled by the time that the second comes.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/membackend"
)

func main() {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, "memory://shop")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	for _, cart := range []string{"cart:7", "cart:7", "cart:8"} {
		// The name stays busy for a minute, and a second submit does not wait for that.
		err := locks.Do(ctx, "checkout:"+cart, func(context.Context, anylock.Lease) error {
			fmt.Println(cart, "ordered")
			return nil
		}, anylock.WithMinHold(time.Minute), anylock.WithMaxWait(0))

		if errors.Is(err, anylock.ErrBusy) {
			fmt.Println(cart, "refused as a duplicate")
		} else if err != nil {
			log.Fatal(err)
		}
	}
}
