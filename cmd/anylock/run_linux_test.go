package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

func TestMain(m *testing.M) { os.Exit(cmdtest.Main(m)) }

// hold starts a run that lasts until the test ends, and returns when it holds.
func hold(u *cmdtest.User, args ...string) *cmdtest.Process {
	u.Helper()
	p := u.Start(append(append([]string{"run"}, args...), "--", "sh", "-c", `echo "holding $ANYLOCK_TOKEN"; exec sleep 300`)...)
	u.Sees(&p.Stdout, "\n")
	return p
}

func TestChildGetsNameTokenInputAndFiles(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.URL = ""
	p := u.Command("sh", "-c", `echo input | anylock run --local 'a b' -- sh -c 'echo "$ANYLOCK_NAME $(cat)"; echo $ANYLOCK_TOKEN >&3' 3>token`)
	u.Sees(&p.Go().Exits(0).Stdout, "a b input\n")
	if token, err := strconv.ParseInt(u.Read("token"), 10, 64); err != nil || token <= 0 {
		t.Errorf("the token is %d, %v", token, err)
	}
}

func TestExitCodes(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	if err := os.WriteFile(filepath.Join(u.Dir, "text"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	u.Run(7, "run", "a", "--", "sh", "-c", "exit 7")
	u.Run(137, "run", "a", "--", "sh", "-c", "kill -9 $$")
	u.Run(126, "run", "a", "--", "./text")
	u.Run(127, "run", "a", "--", "no-such-command")
	u.Run(77, "run", "--url", "sqlite://"+u.Dir+"/text/locks.db", "-n", "a", "--", "true")

	hold(u, "--owner", "alice", "-s", "busy")
	u.Run(0, "run", "-s", "-n", "busy", "--", "true")
	u.Sees(&u.Run(1, "run", "-n", "busy", "--", "true").Stderr, "held by alice")
	u.Run(1, "run", "-w", "0", "busy", "--", "true")
	u.Run(1, "run", "-w", " 100MS", "busy", "--", "true")
	if p := u.Run(42, "run", "-qw", ".3", "-E", "042", "busy", "--", "true"); p.Stderr.String() != "" {
		t.Errorf("-q printed %q", &p.Stderr)
	}
}

func TestUsageErrorsNameTheFault(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	for args, says := range map[string]string{
		"run":                                         "give a name and a command",
		"run a --typo true":                           "unknown flag: --typo",
		"run a -c echo b":                             "in quotes",
		"run -x --permits 2 a true":                   "not both",
		"run -q --verbose a true":                     "not both",
		"run --grace -1 a true":                       "between 0 and",
		"run --grace 2 --ttl 5 a true":                "needs --ttl 6s",
		"run --grace 2 --url memory://?ttl=5s a true": "needs --ttl 6s",
		"run --grace 2 --max-hold 3 a true":           "twice as long",
		"rnu":                                         `"anylock"; did you mean run?`,
		"run --url redis:/h a -- true":                "and ://",
		"run a --":                                    "NAME [--] COMMAND",
		"run --ttl 5x a -- true":                      "a number and a unit",
		"run --ttl 0s a -- true":                      "TTL 0s",
		"run --permits 0 a -- true":                   "permits 0",
		"run -s --permits 2 a -- true":                "not both",
		"run -E 256 a -- true":                        "between 0 and 255",
		"run --at-least-once a -- true":               "needs --once-per",
		"run --once-per 1M a -- true":                 "minutes or months",
		"run --tick 2999-01-01 a -- true":             "over an hour ahead",
		"run --local --url x://h a -- true":           "not both",
		"run --url redis://:a@SECRET@h a -- true":     "escape",
		"check redis://user:SECRET@h":                 "unknown command",
		"release a":                                   "--token or --id",
		"schema oracle":                               "known ones",
	} {
		stderr := &u.Run(64, strings.Fields(args)...).Stderr
		u.Sees(stderr, says)
		if strings.Contains(stderr.String(), "SECRET") {
			t.Errorf("%s shows the password: %q", args, stderr)
		}
	}
	u.Sees(&u.Run(127, "run", "a", "redis://user:SECRET@h", "true").Stderr, "user:***@h")
	u.URL = ""
	u.Sees(&u.Run(64, "run", "a", "--", "true").Stderr, "ANYLOCK_URL")
}

func TestSignalEndsTheWaitOrReachesTheChild(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "--owner", "alice", "a", "--", "sh", "-c", "trap 'exit 5' TERM; echo started; sleep 300 & wait")
	u.Sees(&holder.Stdout, "started")
	waiter := u.Start("run", "a", "--", "true")
	u.Sees(&waiter.Stderr, "waiting for a, held by alice")
	waiter.Signal(syscall.SIGTERM)
	waiter.Exits(143)
	holder.Signal(syscall.SIGTERM)
	holder.Exits(5)
	u.Run(0, "run", "-n", "a", "--", "true")
}

func TestWhatTheChildLeavesIsDeadBeforeTheRelease(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "a", "--", "sh", "-c", "trap '' TERM; sleep 300 & echo $! >pids; echo started")
	u.Sees(&holder.Stdout, "started")
	u.Run(0, "run", "a", "--", "sh", "-c", cmdtest.AllDead)
	holder.Exits(0)
}

func TestMaxHoldSendsTermThenKill(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	polite := u.Start("run", "--max-hold", "4s", "b", "--", "sh", "-c", "trap 'echo asked; exit 0' TERM; sleep 300 & wait")
	stubborn := u.Start("run", "--max-hold", "4s", "a", "--", "sh", "-c", cmdtest.Stubborn)
	u.Sees(&stubborn.Stdout, "started")
	u.Run(0, "run", "a", "--", "sh", "-c", cmdtest.AllDead)
	stubborn.Exits(75)
	u.Sees(&polite.Exits(75).Stdout, "asked")
}

func TestMaxHoldGivesNoticeByTheTTL(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	store := "sqlite://" + u.Dir + "/other.db?ttl=3s"
	byFlag := u.Start("run", "--ttl", "3s", "--max-hold", "12s", "a", "--", "sleep", "10.7")
	byURL := u.Start("run", "--url", store, "--max-hold", "12s", "a", "--", "sleep", "10.7")
	byFlag.Exits(0)
	byURL.Exits(0)
}

func TestWatchdogKilled(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "a", "--", "sh", "-c", "echo $PPID >watchdog; "+cmdtest.Stubborn)
	u.Sees(&holder.Stdout, "started")
	u.Command("sh", "-c", "kill -9 $(cat watchdog)").Go().Exits(0)
	u.Run(0, "run", "a", "--", "sh", "-c", cmdtest.AllDead)
	holder.Exits(75)
}

func TestMinHoldRefusesADuplicate(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Run(0, "run", "--min-hold", "1h", "a", "--", "true")
	u.Run(1, "run", "-n", "a", "--", "true")
}

func TestTicks(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	tick := time.Now().Format(time.RFC3339)
	u.Run(3, "run", "--tick", tick, "--at-least-once", "a", "--", "sh", "-c", "exit 3")
	u.Run(4, "run", "--tick", tick, "a", "--", "sh", "-c", "exit 4")
	u.Sees(&u.Run(0, "run", "--tick", tick, "a", "--", "false").Stderr, "skipped")
	u.Run(0, "forget", "a")
	u.Run(1, "run", "--tick", tick, "a", "--", "false")
}

// Cron fires a 02:00 job at 03:00 when Berlin skips that hour, and some fire it
// twice when Berlin has it twice. Helsinki's changes come an hour later.
func TestDailyJobAcrossClockChanges(t *testing.T) {
	for zone, firings := range map[string][][]string{
		"Europe/Berlin": {
			{"2025-03-29T02:00:00+01:00"}, {"2025-03-30T03:00:00+02:00"}, {"2025-03-31T02:00:00+02:00"},
			{"2025-10-25T02:00:00+02:00"}, {"2025-10-26T02:00:00+02:00", "2025-10-26T02:00:00+01:00"}, {"2025-10-27T02:00:00+01:00"},
		},
		"Europe/Helsinki": {
			{"2025-03-29T02:00:00+02:00"}, {"2025-03-30T02:00:00+02:00"}, {"2025-03-31T02:00:00+03:00"},
			{"2025-10-25T02:00:00+03:00"}, {"2025-10-26T02:00:00+03:00"}, {"2025-10-27T02:00:00+02:00"},
		},
	} {
		u := cmdtest.NewUser(t, "")
		u.Env = []string{"TZ=" + zone}
		for day, times := range firings {
			for _, at := range append(times, times[0][:len(time.DateOnly)]+" 23:59") {
				u.Run(0, "run", "--once-per", "24h", "--tick", at, "job", "--", "sh", "-c", "printf %s "+strconv.Itoa(day)+" >>runs")
			}
		}
		if runs := u.Read("runs"); runs != "012345" {
			t.Errorf("in %s the days that ran are %s", zone, runs)
		}
	}
}

func TestWatchdogStopped(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "--max-hold", "4s", "a", "--", "sh", "-c", "kill -STOP $PPID; "+cmdtest.Stubborn)
	u.Sees(&holder.Stdout, "started")
	u.Run(0, "run", "a", "--", "sh", "-c", cmdtest.AllDead)
	holder.Exits(75)
}

func TestNestedRunDiesWithTheOuterLease(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "--max-hold", "4s", "outer", "--", "anylock", "run", "--ttl", "1m", "inner", "--", "sh", "-c", cmdtest.Stubborn)
	u.Sees(&holder.Stdout, "started")
	u.Run(0, "run", "outer", "--", "sh", "-c", cmdtest.AllDead)
	holder.Exits(75)
}

func TestScriptWithoutAnInterpreterLine(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Command("sh", "-c", `echo 'exit $1' >script; chmod +x script`).Go().Exits(0)
	u.Run(6, "run", "--once-per", "1d", "a", "--", "./script", "6")
}

func TestNameThatLooksLikeAURLIsShownWhole(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	hold(u, "--owner", "deploy@web1", "https://example.com:8443/job")
	u.Sees(&u.Run(1, "run", "-n", "https://example.com:8443/job", "--", "true").Stderr, "8443/job is busy, held by deploy@web1")
}
