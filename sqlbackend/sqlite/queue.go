package sqlite

import (
	"time"

	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// queue is one queue during one op.
type queue struct {
	*transaction
	name     []byte
	now      int64
	admitted int64 // the ticket of the last waiter admitted
}

// apply does here what the servers do in their routine anylock_apply_v2.
func apply(tx *transaction, op sqlstore.Op) sqlstore.Result {
	q := &queue{transaction: tx, name: []byte(op.Queue), now: time.Now().UnixMicro()}
	r := sqlstore.Result{Outcome: sqlstore.Done}
	switch op.Kind {
	case sqlstore.Acquire, sqlstore.Try:
		r.Outcome, r.Value = q.acquire(op)
	case sqlstore.Renew:
		r.Outcome, r.Value = q.renew(op)
	case sqlstore.Release:
		r.Outcome = q.release(op.ID)
	case sqlstore.Replace:
		r.Outcome = q.replace(op.ID, op.NewID)
	case sqlstore.Sweep:
		q.exec("sweep", q.name, q.now)
		q.admit()
	case sqlstore.Mark:
		if op.Mark > 0 {
			q.exec("raise mark", q.name, op.Mark)
		}
		q.row("read mark", q.name)(&r.Value)
	case sqlstore.Unmark:
		q.exec("unmark", q.name)
	}
	r.Admitted = q.admitted
	return r
}

func (q *queue) acquire(op sqlstore.Op) (sqlstore.Outcome, int64) {
	var buried, occupied bool
	var first, last, turn, ticket int64
	q.row("survey", q.name, op.ID)(&buried, &occupied, &first, &last)
	if buried {
		return sqlstore.Gone, 0
	}
	if occupied {
		turn = last + 1
	}
	// Waiters that gave up leave gaps, so the span of turns is only an upper bound.
	if op.Kind == sqlstore.Acquire && turn-first >= sqlstore.MaxWaiters {
		var waiters int64
		q.row("count waiters", q.name, q.now)(&waiters)
		if waiters >= sqlstore.MaxWaiters {
			return sqlstore.Full, 0
		}
	}
	q.row("draw ticket", q.now)(&ticket)
	q.exec("insert", op.ID, q.name, turn, op.Capacity, ticket, []byte(op.Owner), q.now, q.now+op.TTL)

	outcome := q.outcome(op.ID, turn)
	if outcome == sqlstore.Waiting && op.Kind == sqlstore.Try {
		q.exec("remove", op.ID, q.name)
		delete(q.blocked, string(q.name))
		return sqlstore.Busy, 0
	}
	return outcome, ticket
}

func (q *queue) renew(op sqlstore.Op) (sqlstore.Outcome, int64) {
	var ticket, turn int64
	if q.row("extend", op.ID, q.name, q.now, q.now+op.TTL)(&ticket, &turn) {
		return q.outcome(op.ID, turn), ticket
	}
	// Left in place, an expired claim would come back if the clock were set back.
	q.exec("remove", op.ID, q.name)
	q.admit()
	return sqlstore.Gone, 0
}

func (q *queue) release(id string) sqlstore.Outcome {
	var expires int64
	if !q.row("remove", id, q.name)(&expires) {
		q.exec("bury", id, q.name, q.now, q.now+sqlstore.Tombstone.Microseconds())
		return sqlstore.Gone
	}
	q.admit()
	if expires <= q.now {
		return sqlstore.Gone
	}
	return sqlstore.Done
}

// replace leaves a tombstone of the usual length, since nothing is reclaimed here.
func (q *queue) replace(oldID, newID string) sqlstore.Outcome {
	var live bool
	q.row("is live", oldID, q.name, q.now)(&live)
	if !live {
		return sqlstore.Gone
	}
	q.exec("unbury", newID)
	if !q.row("replace", oldID, newID)(new(int64)) {
		return sqlstore.Gone // another claim has the new ID
	}
	q.exec("bury", oldID, q.name, q.now, q.now+sqlstore.Tombstone.Microseconds())
	return sqlstore.Done
}

// outcome says whether a live claim holds, once those before it have had their turn.
func (q *queue) outcome(id string, turn int64) sqlstore.Outcome {
	if turn > 0 && !q.blocked[string(q.name)] {
		q.admit()
		if q.admitted != 0 {
			q.row("turn", id)(&turn)
		}
	}
	if turn > 0 {
		return sqlstore.Waiting
	}
	return sqlstore.Held
}

// admit makes holders of the waiters at the front, by the rule of
// backend.Admitted. It removes an expired claim before it passes over one.
func (q *queue) admit() {
	delete(q.blocked, string(q.name))
	var id string
	var ticket, expires, capacity int64
	for q.row("first waiter", q.name)(&id, &ticket, &expires, &capacity) {
		var holders int64
		expired := expires <= q.now
		if !expired && capacity != sqlstore.Unbounded {
			q.row("holders", q.name, q.now)(&holders, &expired)
		}
		switch {
		case expired:
			q.exec("sweep", q.name, q.now)
		case holders < capacity:
			q.exec("admit", id, q.now)
			q.admitted = ticket
		default:
			q.blocked[string(q.name)] = true
			return
		}
	}
}
