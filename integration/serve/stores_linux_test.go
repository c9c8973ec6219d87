//go:build slow

package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestMain(m *testing.M) { os.Exit(cmdtest.Main(m)) }

type server struct {
	*cmdtest.Process
	t    *testing.T
	http *http.Client
}

func startServer(t *testing.T, url string) *server {
	folder, err := os.MkdirTemp("", "") // a test's own is too long for a socket
	locktest.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	u := cmdtest.NewUser(t, url)
	u.Env = []string{"XDG_RUNTIME_DIR=" + folder}
	s := &server{Process: u.Start("serve"), t: t}
	u.Sees(&s.Stderr, "serving on")
	s.http = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 200, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(folder, "anylock.sock"))
	}}}
	return s
}

type fields = map[string]any

type answer struct {
	Handle         string
	Token          anylock.Token
	ValidFor       int64 `json:"valid_for_ms"`
	Error, Message string
}

func (s *server) post(path string, body fields) (a answer, _ error) {
	text, _ := json.Marshal(body)
	response, err := s.http.Post("http://anylock/v1/"+path, "", bytes.NewReader(text))
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&a); err != nil && !errors.Is(err, io.EOF) {
		return a, err
	}
	if a.Error != "" {
		return a, fmt.Errorf("%s: %s: %s", path, a.Error, a.Message)
	}
	return a, nil
}

func (s *server) must(path string, body fields) answer {
	s.t.Helper()
	a, err := s.post(path, body)
	locktest.Must(s.t, err)
	return a
}

func TestAnyServerRenewsOnEveryStore(t *testing.T) {
	stores := map[string]func(*testing.T) string{
		"SQLite": func(t *testing.T) string { return "sqlite://" + filepath.Join(t.TempDir(), "locks.db") },
		"Move": func(t *testing.T) string {
			return testenv.Start(t, servers.Redis, servers.Options{}).URL + " -> " + testenv.Start(t, servers.Etcd, servers.Options{}).URL + "?epoch=1"
		},
	}
	for store, start := range map[string]servers.Start{
		"Redis": servers.Redis, "Redlock": servers.Redlock, "etcd": servers.Etcd, "ZooKeeper": servers.ZooKeeper, "PostgreSQL": servers.Postgres,
		"MariaDB": servers.MariaDB, "Kubernetes": servers.Kubernetes, "NATS": servers.NATS, "S3": servers.S3,
	} {
		stores[store] = func(t *testing.T) string { return testenv.Start(t, start, servers.Options{}).URL }
	}
	for store, start := range stores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			anyServerRenews(t, start(t))
		})
	}
}

// anyServerRenews kills the server that has granted, and has two others renew by turns for two TTLs.
func anyServerRenews(t *testing.T, url string) {
	const ttl = 3 * time.Second
	rival := locktest.Open(t, url)
	first, others := startServer(t, url), []*server{startServer(t, url), startServer(t, url)}
	for _, s := range others {
		s.must("lock", fields{"name": "warm", "shared": true})
	}
	leases := map[string]answer{}
	for name, mode := range map[string]fields{"exclusive": {}, "shared": {"shared": true}, "permit": {"permits": 2}} {
		mode["name"], mode["ttl_ms"] = name, ttl.Milliseconds()
		leases[name] = first.must("lock", mode)
	}
	first.Signal(syscall.SIGKILL)

	for i := range 8 {
		for _, l := range leases {
			if a := others[i%2].must("renew", fields{"handle": l.Handle, "reclaim": i%4 < 2}); a.ValidFor <= 0 || a.ValidFor >= ttl.Milliseconds() {
				t.Errorf("a renewal is valid for %d ms", a.ValidFor)
			}
		}
		time.Sleep(ttl / 4)
	}
	sent := time.Now()
	last := others[0].must("renew", fields{"handle": leases["exclusive"].Handle, "reclaim": true})
	for _, name := range []string{"shared", "permit"} {
		locktest.Busy(t, rival, name)
		others[1].must("unlock", fields{"handle": leases[name].Handle})
		_, err := rival.TryLock(t.Context(), name)
		locktest.Must(t, err)
	}
	next := locktest.Lock(t, rival, "exclusive")
	if took := time.Since(sent).Milliseconds(); took < last.ValidFor || next.Token() <= leases["exclusive"].Token {
		t.Errorf("%d ms into the %d of a lease, a rival got the token %v after %v", took, last.ValidFor, next.Token(), leases["exclusive"].Token)
	}
	for _, reclaim := range []bool{false, true} {
		if a, err := others[1].post("renew", fields{"handle": leases["exclusive"].Handle, "reclaim": reclaim}); a.Error != "lost" {
			t.Errorf("renewing a lease that has run out gave %v", err)
		}
	}
}

func TestHolderReclaimsThroughANewServer(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{})
	first := startServer(t, d.URL)
	held := first.must("lock", fields{"name": "a", "ttl_ms": 600_000})
	if held.ValidFor > 15_000 {
		t.Errorf("a lease is trusted for %d ms, which is longer than the quarantine", held.ValidFor)
	}
	first.Signal(syscall.SIGTERM)
	first.Exits(0)
	raw := redis.NewClient(&redis.Options{Addr: d.Nodes[0].Addr})
	defer raw.Close()
	locktest.Must(t, raw.FlushAll(t.Context()).Err())

	second := startServer(t, d.URL)
	if a, err := second.post("renew", fields{"handle": held.Handle}); a.Error != "unavailable" {
		t.Errorf("a renewal that does not vouch for its lease gave %v", err)
	}
	second.must("renew", fields{"handle": held.Handle, "reclaim": true, "owner": "me"})
	if entries := locktest.Inspect(t, locktest.Open(t, d.URL), "a"); len(entries) != 1 || entries[0].Token != held.Token || entries[0].Owner != "me" {
		t.Errorf("the store has %+v", entries)
	}
}

func TestUnsafeListeningIsRefused(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	locktest.Must(t, errors.Join(os.WriteFile(u.Dir+"/good", []byte(strings.Repeat("x", 16)), 0o600), os.WriteFile(u.Dir+"/short", []byte("x"), 0o600)))
	for flags, says := range map[string]string{
		"--listen 127.0.0.1:0":                    "needs --token-file",
		"--listen 127.0.0.1:0 --token-file short": "at least 16",
		"--listen :0 --token-file good":           "needs --tls-cert",
		"--listen 7878 --token-file good":         "HOST:PORT",
	} {
		u.Sees(&u.Run(64, append([]string{"serve"}, strings.Fields(flags)...)...).Stderr, says)
	}
}
