package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

func TestWaitersAreCountedPerName(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	hold(u, "a")
	hold(u, "b")
	for _, owner := range []string{"alice", "bob"} {
		u.Start("run", "--owner", owner, "a", "--", "true")
		u.Sees(listing{u}, " "+owner+" ")
	}

	want := `^NAME .* WAITERS +ID\na +held .* 2 +\w{32}\n(a +waiting .* 2 +\w{32}\n){2}b +held .* 0 +\w{32}\n$`
	if table := (listing{u}).String(); !regexp.MustCompile(want).MatchString(table) {
		t.Errorf("list printed\n%s", table)
	}
	var rows []struct {
		Name    string
		Waiters int
	}
	err := json.Unmarshal([]byte(u.Run(0, "list", "--json").Stdout.String()), &rows)
	if got := fmt.Sprint(rows); err != nil || got != "[{a 2} {a 2} {a 2} {b 0}]" {
		t.Errorf("list --json gave %s, %v", got, err)
	}
}

func TestListMarks(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	u.Env = []string{"TZ=Europe/Berlin"}
	for _, name := range []string{"job2", "job1\x1b\xff", "other"} {
		u.Run(0, "run", "--tick", "2025-06-04 02:00", name, "--", "true")
	}
	want := `^NAME +TICK +AGE\n"job1\\x1b\\xff" +2025-06-04T02:00:00\+02:00 +\d+h\w+\njob2 .*\n$`
	if table := u.Run(0, "list", "--marks", "job").Stdout.String(); !regexp.MustCompile(want).MatchString(table) {
		t.Errorf("list --marks printed\n%s", table)
	}
	u.Sees(&u.Run(0, "list", "--marks", "--json", "job1").Stdout, `"name_base64":"am9iMRv/","tick":"2025-06-04T00:00:00Z"}]`)

	watch := u.Start("list", "--marks", "--watch", "--json", "other")
	u.Sees(&watch.Stdout, `[{"name":"other","tick":"2025-06-04T00:00:00Z"}]`+"\n")
	if said := u.Run(0, "forget", "other").Stderr.String(); said != "" {
		t.Errorf("forget says %s", said)
	}
	u.Sees(&u.Run(0, "forget", "other").Stderr, "had no mark")
	u.Sees(&watch.Stdout, "\n[]\n")
}

func TestWatchPrintsChangesAndNotRenewals(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	holder := hold(u, "--ttl", "3s", "--owner", "alice", "a")
	table, lines := u.Start("list", "--watch", "a"), u.Start("list", "--watch", "--json", "a")
	u.Sees(&table.Stdout, "alice")
	u.Sees(&lines.Stdout, "alice")
	u.Run(0, "run", "b", "--", "sleep", "2.5") // outside the prefix, while alice renews
	holder.Signal(syscall.SIGTERM)

	u.Sees(&lines.Stdout, "\n[]\n")
	if out := lines.Stdout.String(); strings.Count(out, "\n") != 2 {
		t.Errorf("it printed\n%s", out)
	}
	u.Sees(&table.Stdout, "\nNAME  STATE  MODE  OWNER")
	want := `^\d{4}-\S+\nNAME.*\na +held .*\n\n\d{4}-\S+\nNAME`
	if out := table.Stdout.String(); !regexp.MustCompile(want).MatchString(out) {
		t.Errorf("it printed\n%s", out)
	}
}
