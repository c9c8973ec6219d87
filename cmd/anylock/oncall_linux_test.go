package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

func TestListAndRelease(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := hold(u, "--owner", "alice", "--ttl", "3s", "job")
	token := strings.Fields(holder.Stdout.String())[1]
	waiter := u.Start("run", "-s", "--owner", "bob", "job", "--", "sh", "-c", "echo next; exec sleep 300")
	u.Sees(&waiter.Stderr, "waiting")

	want := `^NAME.*\njob +held +exclusive +alice +` + token + ` +\S+s +\S+s +1 +\w{32}\njob +waiting +shared +bob +- .*\n$`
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
	u.Run(0, "run", "a", "--", "true")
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

func TestOnlyRunCreatesAnSQLiteFile(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Run(0, "run", "a", "--", "true")
	misspelt := filepath.Join(u.Dir, "my lokcs.db")
	url := "sqlite://" + strings.ReplaceAll(misspelt, " ", "%20")
	for _, args := range [][]string{{"list"}, {"check"}, {"forget", "a"}, {"release", "a", "--token", "1"}} {
		for _, url := range []string{url, u.URL + " -> " + url + "?epoch=1", url + "->" + u.URL + "?epoch=1"} {
			u.Sees(&u.Run(64, append(args, "--url", url)...).Stderr, `lokcs.db" does not exist`)
		}
	}
	if made, _ := filepath.Glob(misspelt + "*"); len(made) > 0 {
		t.Errorf("it made %v", made)
	}
	u.Run(0, "list", "--local")
}

// The holder renews every 2 s, which is the time that its command could overlap the next.
func TestReleaseWaitsForTheCommandToEnd(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "--ttl", "6s", "--owner", "alice", "a", "--", "sh", "-c", "echo $ANYLOCK_TOKEN >token; "+cmdtest.Stubborn)
	u.Sees(&holder.Stdout, "started")
	next := u.Start("run", "a", "--", "sh", "-c", cmdtest.AllDead)
	u.Sees(&next.Stderr, "waiting")

	release := u.Run(0, "release", "a", "--token", u.Read("token"))
	u.Command("sh", "-c", cmdtest.AllDead).Go().Exits(0)
	next.Exits(0)
	holder.Exits(75)
	u.Sees(&release.Stderr, "waiting for alice to let go of a, for at most ")
}

func TestRevokedClaimIsListedAndCanBeForced(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Run(0, "run", "--min-hold", "1h", "a", "--", "true")
	words := strings.Fields(u.Run(0, "list").Stdout.String())
	id := words[len(words)-1]

	interrupted := u.Start("release", "a", "--id", id)
	u.Sees(listing{u}, " revoked ")
	interrupted.Signal(os.Kill)
	u.Sees(&u.Run(0, "list", "--json").Stdout, `"held":true,"revoked":true`)
	u.Run(1, "run", "-n", "a", "--", "true")

	again := u.Start("release", "a", "--id", id)
	u.Sees(&again.Stderr, "--force")
	u.Run(0, "release", "a", "--force", "--id", id)
	again.Exits(0)
	u.Run(0, "run", "-n", "a", "--", "true")
	u.Run(1, "release", "a", "--force", "--id", id)
	u.Run(64, "release", "a", "--id", "1")
}

// listing is what list prints now.
type listing struct{ *cmdtest.User }

func (l listing) String() string { return l.Run(0, "list").Stdout.String() }
