package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// A target is the way to a throw-away store.
type target struct {
	url   string
	addrs []string // of its servers
	close func() error
}

type start func(context.Context) (target, error)

func deployed(start servers.Start, o servers.Options) start {
	return func(ctx context.Context) (target, error) {
		d, err := start(ctx, o)
		if err != nil {
			return target{}, err
		}
		t := target{url: d.URL, close: d.Close}
		for _, n := range d.Nodes {
			t.addrs = append(t.addrs, n.Addr)
		}
		return t, nil
	}
}

func sqliteFile(context.Context) (target, error) {
	dir, err := os.MkdirTemp("", "anylock-bench-")
	return target{url: "sqlite://" + filepath.Join(dir, "locks.db"), close: func() error { return os.RemoveAll(dir) }}, err
}

// delayed returns a way to t that takes delay longer, each way.
func (t target) delayed(delay time.Duration) (target, error) {
	link := faultnet.New()
	link.Delay(delay)
	far := target{url: t.url, close: func() error {
		link.Close()
		return nil
	}}
	for _, addr := range t.addrs {
		proxy, err := link.Listen(addr)
		if err != nil {
			link.Close()
			return target{}, err
		}
		far.url, far.addrs = strings.Replace(far.url, addr, proxy, 1), append(far.addrs, proxy)
	}
	return far, nil
}
