//go:build slow

// Package handover passes a lock along a chain of processes.
package handover

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const links = 100

func TestMain(m *testing.M) {
	if h := os.Getenv("HANDLE"); h != "" {
		if err := passOn(context.Background(), anylock.Handle(h)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// passOn is one link of the chain. It prints its token and the next handle.
func passOn(ctx context.Context, h anylock.Handle) error {
	c, err := anylock.Open(ctx, os.Getenv("ANYLOCK_URL"))
	if err != nil {
		return err
	}
	defer c.Close()
	l, err := c.Resume(ctx, h)
	if err != nil {
		return err
	}
	h, err = c.Detach(ctx, l)
	fmt.Print(l.Token(), " ", h)
	return err
}

func TestChainOfProcesses(t *testing.T) {
	for store, start := range map[string]servers.Start{
		"Redis": servers.Redis, "Redlock": servers.Redlock, "Etcd": servers.Etcd, "ZooKeeper": servers.ZooKeeper,
		"Postgres": servers.Postgres, "MariaDB": servers.MariaDB, "SQLite": nil,
		"Kubernetes": servers.Kubernetes, "NATS": servers.NATS, "S3": servers.S3,
	} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			url := "sqlite://" + filepath.Join(t.TempDir(), "locks.db")
			if start != nil {
				url = testenv.Start(t, start, servers.Options{}).URL
			}
			chain(t, url)
		})
	}
}

func chain(t *testing.T, url string) {
	self, err := os.Executable()
	locktest.Must(t, err)
	c := locktest.Open(t, url)
	first := locktest.Lock(t, c, "chain")
	rival := locktest.Queue(t, locktest.Open(t, url), "chain")
	h, err := c.Detach(t.Context(), first)
	locktest.Must(t, err)

	for i := range links {
		link := exec.CommandContext(t.Context(), self)
		link.Env = append(os.Environ(), "HANDLE="+string(h), "ANYLOCK_URL="+url, "GORACE=atexit_sleep_ms=0")
		out, err := link.CombinedOutput()
		token, next, _ := strings.Cut(string(out), " ")
		if err != nil || token != first.Token().String() || len(rival) > 0 {
			t.Fatalf("link %d said %q, with the error %v; the token was %v, and the rival has returned: %t", i, out, err, first.Token(), len(rival) > 0)
		}
		h = anylock.Handle(next)
	}

	last, err := c.Resume(t.Context(), h)
	locktest.Must(t, err)
	locktest.Waiting(t, rival)
	locktest.Must(t, last.Unlock(t.Context()))
	if next := locktest.Granted(t, rival).Token(); next <= first.Token() {
		t.Fatalf("the rival got the token %v after %v", next, first.Token())
	}
}
