//go:build slow

// Package fleet moves running worker processes from store to store.
package fleet

import (
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestMain(m *testing.M) {
	if addr := os.Getenv("RESOURCE"); addr != "" {
		if err := work(os.Getenv("ANYLOCK_URL"), addr); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

type fleet struct {
	*cmdtest.User
	resource *Resource
	workers  [4]worker
}

type worker struct {
	*cmdtest.Process
	url   string
	stdin io.Closer
}

func newFleet(t *testing.T, url string) *fleet {
	f := &fleet{User: cmdtest.NewUser(t, url), resource: newResource()}
	server := rpc.NewServer()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || server.Register(f.resource) != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	f.Env = []string{"RESOURCE=" + listener.Addr().String(), "GORACE=atexit_sleep_ms=0"}
	f.deploy(url)
	return f
}

func (f *fleet) deploy(url string)     { f.restart(url, len(f.workers)) }
func (f *fleet) deployHalf(url string) { f.restart(url, len(f.workers)/2) }

// restart gives the first n workers a URL, one at a time. After each, the new
// worker must have added and the job must have had ticks.
func (f *fleet) restart(url string, n int) {
	program, err := os.Executable()
	if err != nil {
		f.Fatal(err)
	}
	for i := range n {
		w := &f.workers[i]
		if w.url == url {
			continue
		}
		w.stop()
		f.URL = url
		*w = worker{Process: f.Command(program), url: url}
		if w.stdin, err = w.StdinPipe(); err != nil {
			f.Fatal(err)
		}
		pid := w.Go().Process.Pid
		_, before := f.resource.progress(pid)
		for deadline := time.Now().Add(cmdtest.Generous); ; time.Sleep(5 * time.Millisecond) {
			if writes, ticks := f.resource.progress(pid); writes >= 10 && ticks >= before+3 {
				break
			} else if time.Now().After(deadline) {
				f.Fatalf("a worker on %s makes no progress: %s", url, &w.Stderr)
			}
		}
	}
}

func (w *worker) stop() {
	if w.Process != nil {
		_ = w.stdin.Close()
		w.Exits(0)
	}
}

func (f *fleet) end() (faults map[string]int) {
	for i := range f.workers {
		f.workers[i].stop()
	}
	faults, summary := f.resource.verdict()
	f.Log(summary)
	return faults
}

// ring is stores that a fleet goes round.
type ring []string

func startRing(t *testing.T, starts ...servers.Start) (r ring) {
	for _, start := range starts {
		r = append(r, testenv.Start(t, start, servers.Options{}).URL)
	}
	return r
}

func (r ring) url(t *testing.T, store, epoch int) string {
	base, joiner := r[store%len(r)], "?"
	if strings.Contains(base, "?") {
		joiner = "&"
	}
	return fmt.Sprintf("%s%snamespace=%s&epoch=%d", base, joiner, strings.ReplaceAll(t.Name(), "/", "."), epoch)
}

func (r ring) goRound(t *testing.T) {
	f := newFleet(t, r.url(t, 0, 0))
	for i := range r {
		f.deploy(r.url(t, i, i) + " -> " + r.url(t, i+1, i+1))
		f.deploy(r.url(t, i+1, i+1))
	}
	if len(f.end()) > 0 {
		t.Fail()
	}
}

func TestMoveThroughKubernetesNATSAndS3(t *testing.T) {
	startRing(t, servers.Redis, servers.Kubernetes, servers.NATS, servers.S3).goRound(t)
}

func TestMoveAroundFourStores(t *testing.T) {
	ring := startRing(t, servers.Redis, servers.Etcd, servers.Postgres, servers.ZooKeeper)
	url := ring.url

	t.Run("Forward", ring.goRound)

	t.Run("RollingBackHalfWay", func(t *testing.T) {
		f := newFleet(t, url(t, 0, 0))
		for i := range ring {
			from, to := url(t, i, 3*i), url(t, i+1, 3*i+1)
			f.deployHalf(from + " -> " + to)
			f.deploy(from)

			f.deploy(from + " -> " + to)
			f.deployHalf(to)
			f.deploy(from + " -> " + to)
			from, to = url(t, i, 3*i+2), url(t, i+1, 3*i+3)
			f.deploy(from)

			f.deploy(from + " -> " + to)
			f.deploy(to)
		}
		if len(f.end()) > 0 {
			t.Fail()
		}
	})

	t.Run("WithoutTheMiddleStageIsCaught", func(t *testing.T) {
		f := newFleet(t, url(t, 0, 0))
		for i := range ring {
			f.deploy(url(t, i+1, i+1))
		}
		faults := f.end()
		for _, fault := range []string{"overlap", "refused holder", "lost increment", "tick run twice"} {
			if faults[fault] == 0 {
				t.Errorf("no %s was seen", fault)
			}
		}
	})
}
