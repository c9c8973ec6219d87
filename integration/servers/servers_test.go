// Package servers_test checks the throw-away servers with the stores' own drivers.
package servers_test

import (
	"context"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const (
	patience = time.Minute // for what must happen
	silence  = time.Second // for what must not
)

// strict turns on everything that a server can demand.
var strict = servers.Options{ClientCerts: true, User: "app", Password: `p@ss/w%rd "it's" \ #`}

type kind struct {
	start servers.Start
	bump  bump
}

var singles = map[string]kind{
	"Redis":     {servers.Redis, bumpRedis},
	"Etcd":      {servers.Etcd, bumpEtcd},
	"ZooKeeper": {servers.ZooKeeper, bumpZooKeeper},
	"Postgres":  {servers.Postgres, bumpPostgres},
	"PgBouncer": {servers.PgBouncer, bumpPostgres},
	"MariaDB":   {servers.MariaDB, bumpMariaDB},
}

func each(t *testing.T, kinds map[string]kind, test func(*testing.T, kind)) {
	for name, k := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, k)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// serves bumps the counter at the first attempt.
func (k kind) serves(t *testing.T, l login) int64 {
	t.Helper()
	count, err := k.bump(within(t, patience), l)
	must(t, err)
	return count
}

// recovers bumps the counter once an election or a failover is over.
func (k kind) recovers(t *testing.T, l login) (count int64) {
	t.Helper()
	eventually(t, func() (err error) {
		count, err = k.bump(within(t, 10*time.Second), l)
		return err
	})
	return count
}

func (k kind) refuses(t *testing.T, l login, when string) {
	t.Helper()
	if _, err := k.bump(within(t, silence), l); err == nil {
		t.Fatalf("a write succeeded %s", when)
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// testFaults freezes, thaws and restarts a deployment.
func testFaults(t *testing.T, k kind, d *servers.Deployment) {
	l := loginTo(d)
	k.serves(t, l)
	must(t, d.Freeze())
	k.refuses(t, l, "while frozen")
	must(t, d.Thaw())
	before := k.recovers(t, l)
	must(t, d.Restart(within(t, patience)))
	if after := k.serves(t, l); after <= before {
		t.Errorf("the counter went from %d to %d across a restart", before, after)
	}
}

func TestDemands(t *testing.T) {
	t.Parallel()
	each(t, singles, func(t *testing.T, k kind) {
		d := testenv.Start(t, k.start, strict)
		k.serves(t, loginTo(d))
		for when, spoil := range map[string]func(*login){
			"with a wrong password": func(l *login) { l.password = "wrong" },
			"with no certificate":   func(l *login) { l.tls.Certificates = nil },
			"without TLS":           func(l *login) { l.tls = nil },
		} {
			l := loginTo(d)
			spoil(&l)
			k.refuses(t, l, when)
		}
	})
}

func TestPasswordAndTLSAlone(t *testing.T) {
	t.Parallel()
	each(t, singles, func(t *testing.T, k kind) {
		d := testenv.Start(t, k.start, servers.Options{TLS: true, Password: strict.Password})
		l := loginTo(d)
		k.serves(t, l)
		l.password = ""
		k.refuses(t, l, "with no password")
	})
}

func TestVolatileRedisForgets(t *testing.T) {
	t.Parallel()
	k := singles["Redis"]
	d := testenv.Start(t, k.start, servers.Options{Volatile: true})
	k.serves(t, loginTo(d))
	must(t, d.Restart(within(t, patience)))
	if count := k.serves(t, loginTo(d)); count != 1 {
		t.Errorf("the counter is %d after a restart and one write", count)
	}
}
