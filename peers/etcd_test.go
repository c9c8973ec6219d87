//go:build linux

package peers

import (
	"context"
	"os"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

func etcdMutex(t testing.TB, addrs []string, key string) peer {
	client, err := clientv3.New(clientv3.Config{Endpoints: addrs})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	session, err := concurrency.NewSession(client)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	m := concurrency.NewMutex(session, key)
	return peer{lock: m.Lock, unlock: m.Unlock}
}

// etcdctl prints its key once it holds, and releases when it is interrupted.
func etcdctl(_ testing.TB, addrs []string, key string) peer {
	var p *program
	return peer{
		lock: func(ctx context.Context) (err error) {
			if p, err = launch(ctx, "etcdctl", "--endpoints", addrs[0], "lock", key); err == nil {
				_, err = p.line()
			}
			return err
		},
		unlock: func(context.Context) error {
			if err := p.Process.Signal(os.Interrupt); err != nil {
				return err
			}
			return p.Wait()
		},
	}
}
