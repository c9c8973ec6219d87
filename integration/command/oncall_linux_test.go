package command

import (
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func nested(u *cmdtest.User) {
	p := u.Run(64, "run", "nested", "anylock", "run", "nested", "true")
	u.Sees(&p.Stderr, "started this one")
	u.Sees(&u.Run(0, "list", "--json", "nested").Stdout, "[]\n")
}

func marks(u *cmdtest.User) {
	u.Run(0, "run", "--tick", "2025-06-04T02:00:00Z", "nightly", "true")
	u.Sees(&u.Run(0, "list", "--marks", "--json", "night").Stdout, `[{"name":"nightly","tick":"2025-06-04T02:00:00Z"}]`)
}

func TestWatchGoesOnAfterAnOutage(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{})
	u := cmdtest.NewUser(t, d.URL)
	watch := u.Start("list", "--watch", "--json")
	u.Sees(&watch.Stdout, "[]\n")
	if err := d.Kill(); err != nil {
		t.Fatal(err)
	}
	u.Sees(&watch.Stderr, d.Nodes[0].Addr)
	if err := d.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	u.Sees(&watch.Stdout, "[]\n[]\n")
	if said := watch.Stderr.String(); strings.Count(said, "\n") != 1 {
		t.Errorf("it said %q", said)
	}
}

func TestGraceMustFitInTheQuarantine(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{})
	u := cmdtest.NewUser(t, "redis://"+d.Nodes[0].Addr)
	u.Run(0, "run", "--grace", "5", "a", "true")
	u.Sees(&u.Run(64, "run", "--grace", "30", "--ttl", "1h", "a", "true").Stderr, "quarantine=1m30s")
	u.Run(0, "run", "--url", u.URL+"?quarantine=1m30s", "--grace", "30", "a", "true")
}
