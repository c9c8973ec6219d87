package main

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/cmdtest"
)

func TestListAndRelease(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := hold(u, "--owner", "alice", "--ttl", "3s", "job")
	token := strings.Fields(holder.Stdout.String())[1]
	waiter := u.Start("run", "-s", "--owner", "bob", "job", "--", "sh", "-c", "echo next; exec sleep 300")
	u.Sees(&waiter.Stderr, "waiting")

	want := `^NAME.*\njob +held +exclusive +alice +` + token + ` +\S+s +\S+s +\w{32}\njob +waiting +shared +bob +- .*\n$`
	if table := u.Run(0, "list", "j").Stdout.String(); !regexp.MustCompile(want).MatchString(table) {
		t.Errorf("list printed\n%s", table)
	}
	u.Sees(&u.Run(0, "list", "--json", "k").Stdout, "[]\n")

	u.Run(1, "release", "job", "--token", "0")
	u.Run(0, "release", "job", "--token", token)
	holder.Exits(75)
	u.Sees(&waiter.Stdout, "next")
	u.Run(1, "release", "job", "--token", token)

	var entries []anylock.Entry
	if err := json.Unmarshal([]byte(u.Run(0, "list", "--json").Stdout.String()), &entries); err != nil || len(entries) != 1 || entries[0].Owner != "bob" {
		t.Fatalf("list gave %+v, %v", entries, err)
	}
	u.Run(0, "release", "job", "--id", strings.ToUpper(entries[0].ID)+"\n")
}

func TestControlCharactersReachNoTerminal(t *testing.T) {
	const text = "a\x1b[2J\u009b\u202e\x7f\r\xff"
	u := cmdtest.NewUser(t, "")
	hold(u, "--owner", text, text)
	for _, out := range []*cmdtest.Output{
		&u.Run(0, "list").Stdout,
		&u.Run(0, "list", "--json").Stdout,
		&u.Run(1, "run", "-n", text, "--", "true").Stderr,
		&u.Run(1, "release", text, "--token", "1").Stderr,
		&u.Run(64, "--"+text).Stderr,
	} {
		if s := out.String(); !strings.Contains(s, "[2J") || strings.ContainsAny(s, "\x1b\u009b\u202e\x7f\r") {
			t.Errorf("it printed %q", s)
		}
	}
}

func TestCheckVersionCompletionAndSchema(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Sees(&u.Run(0, "check", "--strict").Stdout, "ok")
	u.Sees(&u.Run(0, "check", "--url", "memory://").Stdout, "fix: ")
	u.Run(1, "check", "--strict", "--url", "memory://")
	store := "sqlite://" + filepath.Join(u.Dir, "locks.db")
	u.Sees(&u.Run(0, "check", "--strict", "--url", store+" -> "+store+"?namespace=next&epoch=1").Stdout, "note: the move is in stage 2")
	u.Sees(&u.Run(0, "--version").Stdout, "anylock version ")
	u.Sees(&u.Run(0, "completion", "bash").Stdout, "complete ")
	u.Sees(&u.Run(0, "__complete", "run", "--on").Stdout, "--once-per")
	u.Sees(&u.Run(0, "schema", "Postgres").Stdout, "CREATE TABLE")
}
