// Flashsale sends 1,000 buyers at once after 100 items, in seven ways, and prints
// how each fared.
//
//	go run ./examples/flashsale [-postgres URL] [-redis URL] [-lock URL]
//
// With no flags the stock and the locks are in temporary SQLite files. On
// PostgreSQL it leaves the tables flashsale_stock and anylock_fence, without its rows.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	buyers = 1000
	items  = 100
)

// urls are the servers to use. Each may be empty.
type urls struct{ postgres, redis, lock string }

// A way is one answer to "how do I not sell an item twice?".
type way struct {
	name    string
	missing string // the flag that it cannot run without
	// stock puts an item on sale, and returns what takes it off.
	stock func(ctx context.Context, item string) (remove func() error, err error)
	buy   func(ctx context.Context, item string) (bought bool, err error)
}

func main() {
	var u urls
	flag.StringVar(&u.postgres, "postgres", "", "keep the stock in PostgreSQL at this `URL`, not in SQLite")
	flag.StringVar(&u.redis, "redis", "", "run the Redis rows on the node at this `URL`")
	flag.StringVar(&u.lock, "lock", "", "keep anylock's locks in the store at this `URL`, not in SQLite")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatal("flashsale takes flags only: see -help")
	}
	u = urls{strings.TrimSpace(u.postgres), strings.TrimSpace(u.redis), u.lock}
	if err := run(context.Background(), os.Stdout, u); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, u urls) error {
	folder, err := os.MkdirTemp("", "flashsale")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	tables, err := openSQLShop(ctx, folder, u)
	if err != nil {
		return err
	}
	defer tables.close()
	keys, err := openRedisShop(ctx, u.redis)
	if err != nil {
		return err
	}
	defer keys.close()

	var noPostgres, noRedis string
	if u.postgres == "" {
		noPostgres = "-postgres"
	}
	if u.redis == "" {
		noRedis = "-redis"
	}
	fmt.Fprintf(out, "%d buyers, %d items\n\n%-22s %5s %9s %7s %8s\n", buyers, items, "way", "sold", "oversold", "failed", "time")
	var failures error
	for _, w := range []way{
		{"no lock", "", tables.stock, tables.noLock},
		{"FOR UPDATE", noPostgres, tables.stock, tables.forUpdate},
		{"version column", "", tables.stock, tables.versionColumn},
		{"conditional UPDATE", "", tables.stock, tables.conditionalUpdate},
		{"Redis WATCH/MULTI", noRedis, keys.stock, keys.watch},
		{"Redis Lua counter", noRedis, keys.stock, keys.script},
		{"anylock with a fence", "", tables.stock, tables.lockAndFence},
	} {
		if w.missing != "" {
			fmt.Fprintf(out, "%-22s  needs %s URL\n", w.name, w.missing)
		} else if err := w.sell(ctx, out); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", w.name, err))
		}
	}
	return failures
}

// sell holds one sale and prints its row. It returns the first buyer's error.
func (w way) sell(ctx context.Context, out io.Writer) error {
	item := "flashsale:" + rand.Text()
	remove, err := w.stock(ctx, item)
	if err != nil {
		return err
	}

	var (
		crowd        sync.WaitGroup
		doors        = make(chan struct{})
		mu           sync.Mutex
		sold, failed int
		first        error
	)
	for range buyers {
		crowd.Go(func() {
			<-doors
			bought, err := w.buy(ctx, item)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failed++
				first = cmp.Or(first, err)
			} else if bought {
				sold++
			}
		})
	}
	start := time.Now()
	close(doors)
	crowd.Wait()

	fmt.Fprintf(out, "%-22s %5d %9d %7d %7.2fs\n", w.name, sold, max(sold-items, 0), failed, time.Since(start).Seconds())
	return errors.Join(first, remove())
}
