package command

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const ttl = 2 * time.Second

func TestMain(m *testing.M) {
	if role := os.Getenv("ROLE"); role != "" {
		os.Exit(play(role))
	}
	os.Exit(cmdtest.Main(m))
}

func TestRedis(t *testing.T) { testStore(t, testenv.Start(t, servers.Redis, servers.Options{}).URL) }

// testStore runs the command on the store at url, or on SQLite if that is empty.
func testStore(t *testing.T, url string) {
	t.Run("Counter", func(t *testing.T) { counter(cmdtest.NewUser(t, url)) })
	t.Run("Killed", func(t *testing.T) { takeOver(cmdtest.NewUser(t, url), syscall.SIGKILL, -1) })
	t.Run("Stopped", func(t *testing.T) { takeOver(cmdtest.NewUser(t, url), syscall.SIGSTOP, 75) })
	t.Run("SkewedClocks", func(t *testing.T) { skewedClocks(cmdtest.NewUser(t, url)) })
	t.Run("RunnerKilled", func(t *testing.T) { runnerKilled(cmdtest.NewUser(t, url)) })
	t.Run("Released", func(t *testing.T) { released(cmdtest.NewUser(t, url)) })
	t.Run("MinHold", func(t *testing.T) { minHold(cmdtest.NewUser(t, url)) })
	t.Run("Pipeline", func(t *testing.T) { pipeline(cmdtest.NewUser(t, url)) })
	t.Run("Nested", func(t *testing.T) { nested(cmdtest.NewUser(t, url)) })
	t.Run("Marks", func(t *testing.T) { marks(cmdtest.NewUser(t, url)) })
}

func counter(u *cmdtest.User) {
	const script = `for i in $(seq 25); do
		anylock run -q counter -- sh -c 'n=$(cat count 2>/dev/null); sleep 0.005; echo $((n+1)) >count; echo $ANYLOCK_TOKEN >>tokens' || exit
	done`
	var workers []*cmdtest.Process
	for range 8 {
		workers = append(workers, u.Command("sh", "-c", script).Go())
	}
	for _, w := range workers {
		w.Exits(0)
	}
	if count := u.Read("count"); count != "200" {
		u.Errorf("the counter ends at %s", count)
	}
	var last int64
	for text := range strings.FieldsSeq(u.Read("tokens")) {
		token, err := strconv.ParseInt(text, 10, 64)
		if err != nil || token <= last {
			u.Fatalf("token %s came after %d", text, last)
		}
		last = token
	}
}

func takeOver(u *cmdtest.User, sig syscall.Signal, code int) {
	name := sig.String()
	holder := u.Start("run", "--ttl", ttl.String(), name, "--", "sh", "-c", cmdtest.Stubborn)
	u.Sees(&holder.Stdout, "started")
	rival := u.Start("run", name, "--", "sh", "-c", "echo entered; "+cmdtest.AllDead)
	u.Sees(&rival.Stderr, "waiting")

	signalBetweenWrites(u, holder, sig)
	start := time.Now()
	u.Sees(&rival.Stdout, "entered")
	took := time.Since(start)
	rival.Exits(0)
	// The allowance is for starting the rival's command on a busy machine.
	if most := ttl + slack(u) + 2*time.Second; took > most {
		u.Errorf("the rival entered after %v, want at most %v", took, most)
	}
	u.Logf("the rival entered after %v", took)
	if sig == syscall.SIGSTOP {
		holder.Signal(syscall.SIGCONT)
	}
	holder.Exits(code)
}

func slack(u *cmdtest.User) time.Duration {
	url, err := backend.ParseURL(u.URL)
	if err != nil {
		u.Fatal(err)
	}
	url.TTL = ttl
	b, err := backend.Open(url)
	if err != nil {
		u.Fatal(err)
	}
	defer b.Close()
	return b.Info().Slack
}

// signalBetweenWrites keeps clear of SQLite's declared limit, that a process
// stopped inside a write blocks the file, by being the writer at that moment.
func signalBetweenWrites(u *cmdtest.User, p *cmdtest.Process, sig syscall.Signal) {
	path, isSQLite := strings.CutPrefix(u.URL, "sqlite://")
	if !isSQLite || sig != syscall.SIGSTOP {
		p.Signal(sig)
		return
	}
	db, err := sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(10000)")
	if err != nil {
		u.Fatal(err)
	}
	defer db.Close()
	tx, err := db.Begin()
	if err != nil {
		u.Fatal(err)
	}
	defer func() { _ = tx.Rollback() }()
	p.Signal(sig)
	u.Sees(procStatus(p.Process.Pid), "(stopped)")
}

type procStatus int

func (pid procStatus) String() string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", int(pid))) // empty once it is gone
	return string(status)
}

func self(u *cmdtest.User, role string, args ...string) *cmdtest.Process {
	program, err := os.Executable()
	if err != nil {
		u.Fatal(err)
	}
	p := u.Command(program, args...)
	p.Env = append(p.Env, "ROLE="+role, "GORACE=atexit_sleep_ms=0")
	return p
}

func skewedClocks(u *cmdtest.User) {
	first := strconv.FormatInt(time.Now().Add(time.Second).UnixMilli(), 10)
	var hosts []*cmdtest.Process
	for _, offset := range []string{"0s", "0s", "-30ms", "-1s", "-2s"} {
		hosts = append(hosts, self(u, "cron", first, offset).Go())
	}
	var runs []string
	for _, host := range hosts {
		runs = append(runs, strings.Fields(host.Exits(0).Stdout.String())...)
	}
	slices.Sort(runs)
	if len(runs) != ticks || len(slices.Compact(slices.Clone(runs))) != ticks {
		u.Errorf("%d ticks ran as %v", ticks, runs)
	}
}

func runnerKilled(u *cmdtest.User) {
	run := []string{"run", "--ttl", ttl.String(), "--tick", time.Now().Format(time.RFC3339), "--at-least-once", "invoices", "--", "sh", "-c"}
	first := u.Start(append(run, "echo started; exec sleep 300")...)
	u.Sees(&first.Stdout, "started")
	var others []*cmdtest.Process
	for range 2 {
		others = append(others, u.Start(append(run, "echo finished >>runs")...))
		u.Sees(&others[len(others)-1].Stderr, "waiting")
	}
	first.Signal(syscall.SIGKILL)
	for _, other := range others {
		other.Exits(0)
	}
	if runs := u.Read("runs"); runs != "finished" {
		u.Errorf("the runs were %q", runs)
	}
}

// SQLite has no link to blackhole, so the holder is stopped instead.
func TestStoppedHolderKnowsWhenItWakes(t *testing.T) {
	var users []*cmdtest.User
	var holders, rivals []*cmdtest.Process
	for range 20 {
		u := cmdtest.NewUser(t, "")
		holder := self(u, "holder").Go()
		u.Sees(&holder.Stdout, "holding")
		signalBetweenWrites(u, holder, syscall.SIGSTOP)
		users, holders = append(users, u), append(holders, holder)
		rivals = append(rivals, u.Start("run", "paused", "--", "touch", "taken"))
	}
	for i, holder := range holders {
		rivals[i].Exits(0)
		holder.Signal(syscall.SIGCONT)
		users[i].Sees(&holder.Exits(0).Stdout, "lease lost")
	}
}

func TestDeniedAndUnreachable(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Password: "right"})
	u := cmdtest.NewUser(t, strings.Replace(d.URL, "right", "SECRET", 1))
	denied := u.Run(77, "run", "a", "--", "true")
	if err := d.Kill(); err != nil {
		t.Fatal(err)
	}
	for _, p := range []*cmdtest.Process{denied, u.Run(69, "run", "-n", "a", "--", "true"), u.Run(69, "list")} {
		if said := p.Stderr.String(); !strings.Contains(said, d.Nodes[0].Addr) || strings.Contains(said, "SECRET") || strings.Count(said, "\n") != 1 {
			t.Errorf("%q said %q", p.Args, said)
		}
	}
}

func TestAStoreThatStopsIsNamed(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{})
	u := cmdtest.NewUser(t, d.URL)
	holder := u.Start("run", "--ttl", "6s", "a", "--", "sh", "-c", "echo started; exec sleep 300")
	u.Sees(&holder.Stdout, "started")
	if err := d.Kill(); err != nil {
		t.Fatal(err)
	}
	waiter := u.Start("run", "--ttl", "5m", "a", "--", "true")
	for _, p := range []*cmdtest.Process{waiter, holder.Exits(75)} {
		u.Sees(&p.Stderr, d.Nodes[0].Addr)
	}
}

func minHold(u *cmdtest.User) {
	u.Run(0, "run", "--min-hold", "10m", "submit", "--", "true")
	u.Run(1, "run", "-n", "submit", "--", "true")
}

func released(u *cmdtest.User) {
	holder := u.Start("run", "--ttl", "6s", "stuck", "--", "sh", "-c", "echo $ANYLOCK_TOKEN >token; "+cmdtest.Stubborn)
	u.Sees(&holder.Stdout, "started")
	next := u.Start("run", "stuck", "--", "sh", "-c", cmdtest.AllDead)
	u.Sees(&next.Stderr, "waiting")
	u.Run(0, "release", "stuck", "--token", u.Read("token"))
	next.Exits(0)
	holder.Exits(75)
}

func TestQuarantineIsExplained(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	u := cmdtest.NewUser(t, d.URL)
	if err := d.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	waiter := u.Start("run", "a", "--", "echo", "ran")
	for _, p := range []*cmdtest.Process{waiter, u.Run(69, "run", "-n", "a", "--", "true")} {
		u.Sees(&p.Stderr, "quarantine=off to the URL\n")
		if said := p.Stderr.String(); strings.Count(said, "\n") != 1 || !strings.Contains(said, d.Nodes[0].Addr) {
			t.Errorf("%q said %q", p.Args, said)
		}
	}
	u.Run(0, "run", "--url", "redis://"+d.Nodes[0].Addr+"?quarantine=off", "-n", "b", "--", "true")
	if waiter.Stdout.String() != "" {
		t.Error("the command ran during the quarantine")
	}
	u.Sees(&waiter.Exits(0).Stdout, "ran")
}

func TestReleaseWaitsForAHolderToReclaim(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{})
	store, err := url.Parse(d.URL)
	if err != nil {
		t.Fatal(err)
	}
	params := store.Query()
	params.Set("quarantine", "12s")
	store.RawQuery = params.Encode()
	db, err := sql.Open("pgx", d.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()

	u := cmdtest.NewUser(t, store.String())
	holder := u.Start("run", "a", "--", "sh", "-c", "echo $ANYLOCK_TOKEN >token; echo started; exec sleep 300")
	u.Sees(&holder.Stdout, "started")
	holder.Signal(syscall.SIGSTOP)
	if _, err := db.ExecContext(t.Context(), "DELETE FROM anylock_claim"); err != nil {
		t.Fatal(err)
	}
	right, wrong := u.Start("release", "a", "--token", u.Read("token")), u.Start("release", "a", "--token", "1")
	u.Sees(&right.Stderr, "quarantine")
	holder.Signal(syscall.SIGCONT)
	u.Sees(&right.Exits(0).Stdout, "released")
	holder.Exits(75)
	u.Sees(&wrong.Exits(1).Stderr, "no such claim")
}

// The lease is never more than a quarantine ahead, whatever the TTL.
func TestMaxHoldUnderALongTTL(t *testing.T) {
	t.Parallel()
	store, err := url.Parse(testenv.Start(t, servers.Postgres, servers.Options{}).URL)
	if err != nil {
		t.Fatal(err)
	}
	params := store.Query()
	params.Set("quarantine", "3s")
	store.RawQuery = params.Encode()
	u := cmdtest.NewUser(t, store.String())
	p := u.Run(75, "run", "--ttl", "1h", "--max-hold", "12s", "a", "--", "sh", "-c",
		"trap 'sleep 0.4; echo tidied; exit' TERM; sleep 9; echo renewed; sleep 300 & wait")
	if got := p.Stdout.String(); got != "renewed\ntidied\n" {
		t.Errorf("the command printed %q", got)
	}
	u.Sees(&p.Stderr, "--max-hold of 12s")
}
