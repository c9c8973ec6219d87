//go:build slow

package lab_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/lab/trial"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestBadInput(t *testing.T) {
	const url = "redis://user:secret@localhost:1"
	u := newUser(t)
	for _, c := range []struct {
		code int
		says string
		args []string
	}{
		{64, `unknown store "mongo"; the known ones are redis, redis-volatile,`, []string{"compare", "--stores", "redis,mongo"}},
		{64, `unknown fault "flood"; the known ones are none,`, []string{"compare", "--faults=flood"}},
		{64, "names no store", []string{"compare", "--stores", " , "}},
		{64, "failover cannot happen to redis", []string{"compare", "--stores=redis", "--faults=failover"}},
		{64, "unknown store", []string{"compare", "--stores", url}},
		{64, "starts its own servers", []string{"compare", url}},
		{64, "between 1 and", []string{"compare", "--rounds=0"}},
		{64, "both name", []string{"compare", "--html=out", "--json=./out"}},
		{64, "each need one", []string{"compare", "--json", "--full"}},
		{73, "no such file", []string{"compare", "--html=nowhere/lab.html"}},
		{64, "needs a store's URL", []string{"bench"}},
		{64, "URL 2: invalid URL: unknown scheme", []string{"bench", url, "mongo://user:secret@localhost"}},
		{64, "as two URLs", []string{"bench", url + " -> " + url}},
		{64, "a number and a unit", []string{"bench", "--duration=5", url}},
		{64, "needs a file's name", []string{"bench", "--json", url, url}},
		{64, "needs a file's name", []string{"bench", "--html", url, url}},
		{64, "must be whole numbers", []string{"bench", "--rate=2,000", url}},
		{64, "need --rate or --overload", []string{"bench", "--step=1s", url}},
		{64, "between 51ms and 10s", []string{"bench", "--overload", "--delay=25ms", "--deadline=50ms", url}},
		{64, "unknown store", []string{"bench", "--stores=mongo"}},
		{64, "not what compare --json writes", []string{"report", os.DevNull}},
		{64, "unknown command", []string{url}},
		{64, "unknown command", []string{"redis://user@host:secret@localhost:1"}},
		{64, "not a URL", []string{"compare", "--stores", "redis://user:secret,more@localhost:1"}},
		{73, "no such file", []string{"compare", "--html", url + "/0"}},
	} {
		p := u.run(c.code, c.args...)
		has(t, &p.Stderr, c.says)
		if strings.Contains(p.Stderr.String()+p.Stdout.String(), "secret") {
			t.Errorf("%q shows the password: %s", c.args, &p.Stderr)
		}
	}
}

func TestAMissingServerIsNamedAndTheRestRuns(t *testing.T) {
	u := newUser(t)
	redis, err := exec.LookPath("redis-server")
	must(t, err)
	must(t, os.Symlink(redis, filepath.Join(u.temp, "redis-server")))
	u.Env = append(u.Env, "PATH="+u.temp)

	p := u.run(69, "compare", "--stores=etcd,redis", "--faults=holder-paused", "--no-controls", "--json=run.json")
	has(t, &p.Stderr, "etcd is not installed; run: sudo apt-get install etcd-server")
	run := u.results("run.json")
	if redis, etcd := cell(t, run, "redis", "holder-paused"), cell(t, run, "etcd", "holder-paused"); redis.Verdict != result.NeedsFence || etcd.Verdict != result.NotRun {
		t.Errorf("Redis has %q and etcd %q", redis.Verdict, etcd.Verdict)
	}
}

// The signal comes while a worker is stopped, and so can do nothing for itself.
func TestAnInterruptLeavesNothing(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGKILL: -1} {
		t.Run(signal.String(), func(t *testing.T) {
			u := newUser(t)
			p := u.Command(program, "compare", "--stores=redlock,postgres", "--faults=holder-paused,majority-down", "--no-controls", "--json=run.json")
			p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			p.Go()
			eventually(t, "a worker is stopped", func() bool {
				return slices.ContainsFunc(u.leftovers(), func(process string) bool {
					status, _ := os.ReadFile(strings.Fields(process)[0] + "/status")
					return strings.Contains(process, " worker") && strings.Contains(string(status), "State:\tT")
				})
			})
			must(t, syscall.Kill(-p.Process.Pid, signal)) // as a terminal does
			p.Exits(code)
			if signal == syscall.SIGKILL {
				eventually(t, "the guards have tidied up", func() bool { return len(u.leftovers()) == 0 })
			}
			u.leftNothing()
			if _, err := os.Stat(filepath.Join(u.Dir, "run.json")); err == nil {
				t.Error("half a run was saved")
			}
		})
	}
}

// The workers lock in another database than the one in which the claim is made to expire.
func TestAFaultThatMissesIsNotExercised(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	d.URL = strings.TrimSuffix(d.URL, "/0") + "/1"
	fault := trial.Faults[slices.IndexFunc(trial.Faults, func(f trial.Fault) bool { return f.Name == "early-expiry" })]
	c := result.Cell{Trials: []result.Trial{fault.Plans(trial.Stores[0], 1, 1)[0].Run(t.Context(), d, []string{program, "worker"})}}
	c.Judge()
	if c.Verdict != result.NotExercised || !strings.Contains(c.Trials[0].NotExercised, "has no holder") {
		t.Errorf("got %+v", c)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(4 * cmdtest.Generous); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}
