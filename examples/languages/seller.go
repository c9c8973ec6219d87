package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
)

const ttl = 2 * time.Second

// sell needs no server: it locks in the store itself.
func sell(ctx context.Context) error {
	locks, err := anylock.Open(ctx, *url)
	if err != nil {
		return err
	}
	defer locks.Close()
	for {
		if err := locks.Do(ctx, "stock", sellOne, anylock.WithTTL(ttl)); err != nil {
			log.Print("Go: ", err)
		}
	}
}

func sellOne(_ context.Context, l anylock.Lease) error {
	answer, err := http.Get(fmt.Sprintf("%s?token=%v", *shop, l.Token()))
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	var left int
	if _, err := fmt.Fscan(answer.Body, &left); err != nil || left == 0 {
		return err
	}
	sold, err := http.Post(fmt.Sprintf("%s?token=%v&left=%d&seller=Go", *shop, l.Token(), left-1), "", nil)
	if err != nil {
		return err
	}
	return sold.Body.Close()
}
