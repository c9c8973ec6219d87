//go:build slow

package lab_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const login, password = "locker", "s3cret-word"

// contents lists all that a store keeps about locks.
type contents func(t *testing.T, d *servers.Deployment) []string

func withParams(url, params string) string {
	if strings.Contains(url, "?") {
		return url + "&" + params
	}
	return url + "?" + params
}

// The URLs have an epoch above the one that their namespace is at, as before a move.
func TestBenchLeavesTheStoresAsTheyWere(t *testing.T) {
	type store struct {
		start servers.Start
		tls   bool
		list  contents
		d     *servers.Deployment
	}
	stores := []*store{
		{start: servers.Redis, list: redisContents}, {start: servers.Etcd, list: etcdContents},
		{start: servers.Postgres, list: postgresContents}, {start: servers.MariaDB, list: mariaDBContents},
		{start: servers.ZooKeeper, list: zooKeeperContents}, {start: servers.ZooKeeper, tls: true},
	}
	args := []string{"bench", "--duration=600ms", "--json=bench.json"}
	for _, s := range stores {
		s.d = testenv.Start(t, s.start, servers.Options{User: login, Password: password, TLS: s.tls})
		client, err := anylock.Open(t.Context(), withParams(s.d.URL, "epoch=1"))
		must(t, err)
		must(t, client.Do(t.Context(), "theirs", func(context.Context, anylock.Lease) error { return nil }))
		must(t, client.Close())
		args = append(args, withParams(s.d.URL, "epoch=2"))
	}

	u := newUser(t)
	p := u.run(0, args...)
	if strings.Contains(p.Stdout.String()+p.Stderr.String()+u.Read("bench.json"), password) {
		t.Errorf("the password is shown: %s%s", &p.Stdout, &p.Stderr)
	}
	var measured []result.Store
	must(t, json.Unmarshal([]byte(u.Read("bench.json")), &measured))
	for i, s := range stores {
		if m := measured[i]; m.Speed.Latency.Median <= 0 || m.Speed.Throughput <= 0 || m.Speed.HandOff.Median <= 0 {
			t.Errorf("got %+v", m)
		}
		has(t, &p.Stdout, s.d.Nodes[0].Addr)
		if s.list != nil {
			// The user's own epoch mark shows that the listing works.
			if left := s.list(t, s.d); len(left) == 0 || slices.ContainsFunc(left, func(key string) bool { return strings.Contains(key, "bench") }) {
				t.Errorf("%s has %q", measured[i].Name, left)
			}
		}
		client, err := anylock.Open(t.Context(), withParams(s.d.URL, "epoch=1"))
		must(t, err)
		must(t, client.Do(t.Context(), "theirs", func(context.Context, anylock.Lease) error { return nil }))
		must(t, client.Close())
	}
}

func TestBenchGoesOnPastAStoreThatFails(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{User: login, Password: password})
	u := newUser(t)
	p := u.run(77, "bench", "--duration=300ms", strings.Replace(d.URL, password, "wrong-word", 1), "memory://m")
	has(t, &p.Stderr, d.Nodes[0].Addr, "denied")
	must(t, d.Freeze())
	frozen := u.run(69, "bench", "--duration=300ms", "--json=-", d.URL, "memory://m")
	var measured []result.Store
	must(t, json.Unmarshal([]byte(frozen.Stdout.String()), &measured))
	if measured[0].Unavailable == "" || measured[1].Speed.Throughput == 0 {
		t.Errorf("got %+v", measured)
	}
	if out := p.Stdout.String() + p.Stderr.String() + frozen.Stdout.String() + frozen.Stderr.String(); strings.Contains(out, "-word") {
		t.Errorf("a password is shown: %s", out)
	}
}

func TestBenchKeepsItsStoreFromBeingOverwritten(t *testing.T) {
	u := newUser(t)
	url := "sqlite://" + filepath.Join(u.Dir, "locks.db")
	has(t, &u.run(64, "bench", "--duration=100ms", "--json=locks.db", url).Stderr, "would overwrite")
	u.run(0, "bench", "--duration=100ms", url)
	p := u.run(64, "bench", "--duration=100ms", "--json=locks.db", url)
	has(t, &p.Stderr, "would overwrite")
	if !strings.HasPrefix(u.Read("locks.db"), "SQLite") {
		t.Error("the store was overwritten")
	}
}

func TestAnInterruptedBenchTidiesUp(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{User: login, Password: password})
	inUse := func() bool {
		return slices.ContainsFunc(zooKeeperContents(t, d), func(node string) bool { return strings.Contains(node, "bench") })
	}
	p := newUser(t).start("bench", "--duration=10m", d.URL)
	eventually(t, "the bench has a node", inUse)
	p.Signal(os.Interrupt)
	p.Exits(130)
	if inUse() {
		t.Errorf("left behind: %q", zooKeeperContents(t, d))
	}
}

func redisContents(t *testing.T, d *servers.Deployment) []string {
	client := redis.NewClient(&redis.Options{Addr: d.Nodes[0].Addr, Username: login, Password: password})
	defer client.Close()
	keys, err := client.Keys(t.Context(), "*").Result()
	must(t, err)
	return keys
}

func etcdContents(t *testing.T, d *servers.Deployment) (keys []string) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{d.Nodes[0].Addr}, Username: login, Password: password})
	must(t, err)
	defer client.Close()
	all, err := client.Get(t.Context(), "", clientv3.WithPrefix())
	must(t, err)
	for _, kv := range all.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys
}

func zooKeeperContents(t *testing.T, d *servers.Deployment) []string {
	conn, _, err := zk.Connect([]string{d.Nodes[0].Addr}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	must(t, err)
	defer conn.Close()
	must(t, conn.AddAuth("digest", []byte(login+":"+password)))
	nodes, _, err := conn.Children("/")
	must(t, err)
	return nodes
}

func postgresContents(t *testing.T, d *servers.Deployment) []string { return queues(t, "pgx", d.URL) }

func mariaDBContents(t *testing.T, d *servers.Deployment) []string {
	return queues(t, "mysql", login+":"+password+"@tcp("+d.Nodes[0].Addr+")/anylock")
}

func queues(t *testing.T, driver, source string) (found []string) {
	db, err := sql.Open(driver, source)
	must(t, err)
	defer db.Close()
	rows, err := db.QueryContext(t.Context(), "SELECT queue FROM anylock_claim UNION ALL SELECT queue FROM anylock_mark")
	must(t, err)
	defer rows.Close()
	for rows.Next() {
		var queue []byte
		must(t, rows.Scan(&queue))
		found = append(found, string(queue))
	}
	must(t, rows.Err())
	return found
}
