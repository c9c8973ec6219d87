package postgres

import (
	"context"

	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// vacuumAfter is how many claims a backend releases before it vacuums their table. Autovacuum
// comes once a minute, by when a busy client can have left a million dead rows.
const vacuumAfter = 50_000

// leastToVacuum is how many connections a backend needs to spare one for VACUUM, which can take 5 s.
const leastToVacuum = 3

func (e *engine) countReleases(ops []sqlstore.Op) {
	var n int64
	for _, op := range ops {
		if op.Kind == sqlstore.Release {
			n++
		}
	}
	e.released.Add(n)
}

// Upkeep does nothing for a role that does not own the table. To give pages back, the server locks
// the table only when it finds it unused, and lets go within 20 ms once a request waits.
func (e *engine) Upkeep(ctx context.Context, c *sqlstore.Conn) error {
	if !e.vacuums || e.released.Load() < vacuumAfter {
		return nil
	}
	e.released.Store(0)
	home, err := e.Locate(ctx, c)
	if err != nil {
		return err
	}
	_, err = c.ExecContext(ctx, c.Comment+"VACUUM (SKIP_LOCKED, TRUNCATE) "+home+".anylock_claim")
	return err
}
