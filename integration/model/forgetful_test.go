//go:build slow

package model_test

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// forgetfulStore is a store, and the means to make it forget.
type forgetfulStore struct {
	url  string
	save func()
	// lose empties the store if whole is set, and otherwise loses a part of what it has.
	lose func(r *rand.Rand, whole bool)
}

var forgetfulStores = map[string]func(*testing.T) forgetfulStore{
	"Redis": func(t *testing.T) forgetfulStore { return forgetfulRedis(t, servers.Redis, "") },
	"Redlock": func(t *testing.T) forgetfulStore {
		return forgetfulRedis(t, servers.Redlock, "?max_ttl="+longTTL.String())
	},
	"NATS": forgetfulNATS,
	"PostgreSQL": func(t *testing.T) forgetfulStore {
		d := testenv.Start(t, servers.Postgres, servers.Options{})
		return forgetfulSQL(t, d.URL, "pgx", d.URL, "'new 1 on other'::bytea")
	},
	"MariaDB": func(t *testing.T) forgetfulStore {
		d := testenv.Start(t, servers.MariaDB, servers.Options{})
		return forgetfulSQL(t, d.URL, "mysql", "root@tcp("+d.Nodes[0].Addr+")/anylock", "CONCAT(owner, 'x')")
	},
}

// dropHalf removes about half of the keys that have a TTL. ARGV[1] decides which.
const dropHalf = `
for _, key in ipairs(redis.call('KEYS', '*')) do
  if redis.call('PTTL', key) > 0 and string.find(redis.sha1hex(key .. ARGV[1]), '^[0-7]') then
    redis.call('DEL', key)
  end
end
return 1`

// evictAll has a server evict every key that has a TTL.
func evictAll(ctx context.Context, client *redis.Client) error {
	_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.ConfigSet(ctx, "maxmemory", "1")
		pipe.Ping(ctx)
		pipe.ConfigSet(ctx, "maxmemory", "0")
		return nil
	})
	return err
}

// forgetfulRedis loses a part by restarting from a snapshot, or by evicting or dropping keys, on any of its nodes.
func forgetfulRedis(t *testing.T, start servers.Start, params string) forgetfulStore {
	d := testenv.Start(t, start, servers.Options{Volatile: true, Args: []string{"--maxmemory-policy", "volatile-random"}})
	clients := map[*servers.Node]*redis.Client{}
	for _, n := range d.Nodes {
		clients[n] = redis.NewClient(&redis.Options{Addr: n.Addr})
		t.Cleanup(func() { _ = clients[n].Close() })
	}
	ctx := t.Context()
	return forgetfulStore{
		url: d.URL + params,
		save: func() {
			for _, client := range clients {
				locktest.Must(t, client.Save(ctx).Err())
			}
		},
		lose: func(r *rand.Rand, whole bool) {
			for _, n := range d.Nodes {
				switch client := clients[n]; {
				case whole:
					locktest.Must(t, client.FlushAll(ctx).Err())
				case r.IntN(len(d.Nodes)+1) == 0:
					locktest.Must(t, errors.Join(n.Kill(), n.Start(ctx)))
				case r.IntN(3) == 0:
					locktest.Must(t, evictAll(ctx, client))
				default:
					locktest.Must(t, client.Eval(ctx, dropHalf, nil, r.Int()).Err())
				}
			}
		},
	}
}

// forgetfulSQL loses a part as a promotion does: the tables are older, and the marker
// names another server, which the expression otherServer makes it do.
func forgetfulSQL(t *testing.T, url, driver, source, otherServer string) forgetfulStore {
	maker := locktest.OpenBackend(t, url)
	maker.(backend.Quarantiner).SetQuarantine(quarantine)
	_, err := maker.Mark(t.Context(), backend.Key{}, 0)
	locktest.Must(t, err)
	db, err := sql.Open(driver, source)
	locktest.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	run := func(statements ...string) {
		tx, err := db.BeginTx(t.Context(), nil)
		locktest.Must(t, err)
		for _, statement := range statements {
			_, err := tx.ExecContext(t.Context(), statement)
			locktest.Must(t, err)
		}
		locktest.Must(t, tx.Commit())
	}
	run("CREATE TABLE saved_claim AS SELECT * FROM anylock_claim", "CREATE TABLE saved_stripe AS SELECT * FROM anylock_stripe")
	return forgetfulStore{
		url: url,
		save: func() {
			run("DELETE FROM saved_claim", "INSERT INTO saved_claim SELECT * FROM anylock_claim",
				"DELETE FROM saved_stripe", "INSERT INTO saved_stripe SELECT * FROM anylock_stripe",
				"UPDATE saved_claim SET owner = "+otherServer+" WHERE queue = 'marker' AND ticket > 0")
		},
		lose: func(_ *rand.Rand, whole bool) {
			statements := []string{"DELETE FROM anylock_stripe", "DELETE FROM anylock_claim"}
			if !whole {
				statements = append(statements, "INSERT INTO anylock_stripe SELECT * FROM saved_stripe", "INSERT INTO anylock_claim SELECT * FROM saved_claim")
			}
			run(statements...)
		},
	}
}

// forgetfulNATS loses a part as a power cut does: it starts again from older files.
func forgetfulNATS(t *testing.T) forgetfulStore {
	d := testenv.Start(t, servers.NATS, servers.Options{})
	n, saved := d.Nodes[0], t.TempDir()
	return forgetfulStore{
		url: d.URL,
		save: func() {
			locktest.Must(t, errors.Join(n.Freeze(), os.RemoveAll(saved), os.CopyFS(saved, os.DirFS(n.DataFolder())), n.Thaw()))
		},
		lose: func(_ *rand.Rand, whole bool) {
			locktest.Must(t, errors.Join(n.Kill(), n.Wipe()))
			if !whole {
				locktest.Must(t, os.CopyFS(n.DataFolder(), os.DirFS(saved)))
			}
			locktest.Must(t, n.Start(t.Context()))
		},
	}
}
