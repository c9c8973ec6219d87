package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

func TestResumeTakesTheNameOrNone(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	for _, line := range []string{
		"--resume H true", "--resume H -- true", "--resume H job -- true", "job --resume H -- true", "--resume H -c true", "--resume H job -c true",
	} {
		acquired := u.Run(0, "acquire", "-n", "job")
		u.Sees(&acquired.Stderr, "held for only 15s")
		u.Run(0, strings.Fields("run "+strings.Replace(line, "H", acquired.Stdout.String(), 1))...)
	}
}

func TestResumeRefusesACommandNamedLikeItsLock(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	h := u.Run(0, "acquire", "echo").Stdout.String()
	u.Sees(&u.Run(64, "run", "--resume", h, "echo", "true").Stderr, "put --")
	u.Sees(&u.Run(0, "run", "--resume", h, "--", "echo", "true").Stdout, "true")
}

func TestHandleOfAnotherStore(t *testing.T) {
	t.Parallel()
	here, there := cmdtest.NewUser(t, ""), cmdtest.NewUser(t, "")
	h := here.Run(0, "acquire", "--ttl", "1m", "job").Stdout.String()
	there.Run(0, "acquire", "--ttl", "1m", "job")
	there.Sees(&there.Run(64, "unlock", h).Stderr, "another store")
	there.Run(1, "run", "-n", "job", "true")
	here.Run(0, "unlock", h)
}

func TestAcquireThatCannotPrintFreesTheName(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	u.Command("sh", "-c", "anylock acquire --ttl 1m job >/dev/full").Go().Exits(74)
	u.Run(0, "run", "-n", "job", "true")
}

func TestFreeOnError(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	submit := func(code int, script string) {
		u.Run(code, "run", "-nE9", "--min-hold", "1m", "--free-on-error", "submit", "-c", script)
	}
	submit(3, "exit 3")
	submit(0, "true")
	submit(9, "true")
}

func TestLeadStandsAgain(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	leader := u.Start("run", "--lead", "--ttl", "3", "post", "sh", "-c",
		`if [ -e token ]; then echo second term; else echo $ANYLOCK_TOKEN >token; echo first term; fi; exec sleep 100`)
	u.Sees(&leader.Stdout, "first term")
	u.Run(0, "release", "post", "--token", u.Read("token"))
	u.Sees(&leader.Stdout, "second term")
	u.Sees(&leader.Stderr, "standing again")
	leader.Signal(syscall.SIGTERM)
	leader.Exits(128 + int(syscall.SIGTERM))
	// These codes are the command's own, and no loss or outage.
	u.Run(75, "run", "--lead", "post", "-c", "exit 75")
	u.Run(69, "run", "--lead", "post", "-c", "exit 69")
}

func TestNestedRunWaitsForAStrangersPermit(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	stranger := u.Run(0, "acquire", "--permits", "2", "--ttl", "1m", "pool").Stdout.String()
	outer := u.Start("run", "--permits", "2", "pool", "anylock", "run", "--permits", "2", "pool", "true")
	u.Sees(&outer.Stderr, "waiting for pool")
	u.Run(0, "unlock", stranger)
	outer.Exits(0)
}
