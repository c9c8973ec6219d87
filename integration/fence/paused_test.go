//go:build unix

package fence_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const holderEnv = "ANYLOCK_TEST_HOLDER"

// orders tell a holder process what to lock and where to write.
type orders struct {
	Store, Name string
	Places      places
}

// A round is the holder's account of one write through each guard. The guard in
// memory is the parent's, which writes for the holder with the Token that it sends.
type round struct {
	Token    anylock.Token
	Lost     bool
	Outcomes map[string]string
}

// holder writes, waits for a line, and writes again whatever became of its lease.
func holder(t *testing.T) {
	var o orders
	must(t, json.Unmarshal([]byte(os.Getenv(holderEnv)), &o))
	counters := o.Places.counters(t)
	l, err := openStore(t, o.Store).Lock(t.Context(), o.Name, anylock.WithTTL(2*time.Second))
	must(t, err)
	write := func(n int) {
		r := round{Token: l.Token(), Lost: errors.Is(l.Err(), anylock.ErrLost), Outcomes: map[string]string{}}
		for guard, c := range counters {
			r.Outcomes[guard] = outcome(c.add(t.Context(), o.Name+guard, l.Token(), n))
		}
		must(t, json.NewEncoder(os.Stdout).Encode(r))
	}
	write(1)
	_, err = bufio.NewReader(os.Stdin).ReadString('\n')
	must(t, err)
	write(100)
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "accepted"
	case errors.Is(err, fence.ErrStale):
		return "stale"
	}
	return err.Error()
}

func openStore(t *testing.T, url string) *anylock.Client {
	c, err := anylock.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func testPausedHolder(t *testing.T, p places) {
	for name, url := range map[string]string{
		"SQLite":     "sqlite://" + filepath.Join(t.TempDir(), "locks.db"),
		"Redis":      p.Redis,
		"etcd":       testenv.Start(t, servers.Etcd, servers.Options{}).URL,
		"ZooKeeper":  testenv.Start(t, servers.ZooKeeper, servers.Options{}).URL,
		"PostgreSQL": p.Postgres,
		"MySQL":      p.MySQL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pauseHolder(t, orders{Store: url, Name: t.Name(), Places: p})
		})
	}
}

func pauseHolder(t *testing.T, o orders) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*generous)
	defer cancel()
	encoded, err := json.Marshal(o)
	must(t, err)
	cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestOnServers$")
	cmd.Env, cmd.Stderr = append(os.Environ(), holderEnv+"="+string(encoded)), os.Stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() { cancel(); _ = cmd.Wait() }()

	counters, memory, lines := o.Places.counters(t), memoryCounter(), bufio.NewReader(stdout)
	counters["memory"] = memory
	expect := func(n int, want string) (r round) {
		line, _ := lines.ReadBytes('\n')
		if json.Unmarshal(line, &r) != nil {
			rest, _ := io.ReadAll(lines)
			t.Fatalf("the holder said: %s%s", line, rest)
		}
		r.Outcomes["memory"] = outcome(memory.add(ctx, o.Name+"memory", r.Token, n))
		for guard := range counters {
			if got := r.Outcomes[guard]; got != want {
				t.Errorf("%s: the holder's write of %d was %q, want %q", guard, n, got, want)
			}
		}
		return r
	}

	expect(1, "accepted")
	stop(t, cmd.Process, o.Store)
	successor, err := openStore(t, o.Store).Lock(ctx, o.Name)
	must(t, err)
	for guard, c := range counters {
		want(t, c.add(ctx, o.Name+guard, successor.Token(), 10), nil)
	}

	must(t, cmd.Process.Signal(syscall.SIGCONT))
	fmt.Fprintln(stdin)
	if !expect(100, "stale").Lost {
		t.Error("the resumed holder's lease did not report its loss")
	}
	for guard, c := range counters {
		c.has(t, o.Name+guard, successor.Token(), 11)
	}
}

// stop returns once the process stands still.
func stop(t *testing.T, process *os.Process, store string) {
	// A process stopped in the middle of a renewal would keep an SQLite file locked.
	if file, ok := strings.CutPrefix(store, "sqlite://"); ok {
		tx, err := openDB(t, "sqlite", file+"?_txlock=immediate&_pragma=busy_timeout(60000)").BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { must(t, tx.Rollback()) }()
	}
	must(t, process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil)
	must(t, err)
	if !status.Stopped() {
		t.Fatalf("the holder ended with the status %#x", status)
	}
}
