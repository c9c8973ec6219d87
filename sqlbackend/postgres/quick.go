package postgres

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

//go:embed quick.sql
var prepareQuick string

// upkeepEvery is how long a session may go by what anylock_apply_v2 last said of the marker. The
// server cannot have restarted within a session, and quick.sql notices any other change.
const upkeepEvery = 5 * time.Second

// mayGoQuickly reports whether quick.sql can serve ops.
func (s *session) mayGoQuickly(ops []sqlstore.Op, home string) bool {
	return s.direct && s.home == home && time.Since(s.checkedAt) < upkeepEvery && s.marker.Left == 0 &&
		!slices.ContainsFunc(ops, func(op sqlstore.Op) bool { return !op.Quick || op.SkipLocked })
}

// applyQuickly carries out ops that are all takes or all drops.
func (e *engine) applyQuickly(ctx context.Context, c *sqlstore.Conn, s *session, ops []sqlstore.Op, seen sqlstore.Seen) (sqlstore.Answer, error) {
	if !s.prepared {
		script := strings.NewReplacer("HOME", s.home, "SET_PATH", setPath(s.home)).Replace(prepareQuick)
		if _, err := c.ExecContext(ctx, c.Comment+script); err != nil {
			c.Spoil() // it may have one of the two
			return sqlstore.Answer{}, err
		}
		s.prepared = true
	}
	text, err := commit(ctx, s.conn.PgConn(), c.Comment+e.quickCall(ops, seen))
	if err != nil {
		return sqlstore.Answer{}, err
	}
	if bytes.HasPrefix(text, []byte("[")) {
		return s.parseAnswer(text, 1, seen)
	}

	var tickets map[string]int64
	if text == nil {
		s.checkedAt = time.Time{} // the marker may be the reason
	} else if err := json.Unmarshal(text, &tickets); err != nil {
		return sqlstore.Answer{}, fmt.Errorf("reading the database's answer: %w", err)
	}
	answer := sqlstore.Answer{Results: make([]sqlstore.Result, len(ops)), Marker: s.marker}
	for i, op := range ops {
		switch ticket, served := tickets[op.ID]; {
		case !served:
			answer.Results[i].Outcome = sqlstore.Untried
		case op.Kind == sqlstore.Release:
			answer.Results[i].Outcome = sqlstore.Done
		default:
			answer.Results[i] = sqlstore.Result{Outcome: sqlstore.Held, Value: ticket}
		}
		delete(tickets, op.ID)
	}
	return answer, nil
}

// quickCall leaves out all but the first op of each queue. Users' text is in hex and IDs have
// been checked, so there is nothing to escape.
func (e *engine) quickCall(ops []sqlstore.Op, seen sqlstore.Seen) string {
	var stripes, queues, ids, owners, ttls array
	included := make(map[sqlstore.Bytes]bool, len(ops))
	for _, op := range ops {
		if included[op.Queue] {
			continue
		}
		included[op.Queue] = true
		stripes = strconv.AppendUint(stripes.next(), uint64(op.Stripe), 10)
		queues = hex.AppendEncode(queues.next(), []byte(op.Queue))
		ids = append(ids.next(), op.ID...)
		owners = hex.AppendEncode(owners.next(), []byte(op.Owner))
		ttls = strconv.AppendInt(ttls.next(), op.TTL, 10)
	}

	requests := "NULL"
	if len(ops) == 1 {
		requests = sqlstore.Literal(ops)
	}
	args := []string{seen.Arguments(), requests, "'" + e.channel + "'", stripes.literal(), queues.literal(), ids.literal()}
	if ops[0].Kind == sqlstore.Release {
		return "EXECUTE anylock_drop(" + strings.Join(args, ", ") + ")"
	}
	return "EXECUTE anylock_take(" + strings.Join(append(args, owners.literal(), ttls.literal()), ", ") + ")"
}

// array is an SQL array literal, up to the text of its last element.
type array []byte

// next begins an element.
func (a array) next() array {
	if len(a) == 0 {
		return append(make(array, 0, 64), `'{"`...)
	}
	return append(a, `","`...)
}

func (a array) literal() string { return string(a) + `"}'` }
