package redisbackend

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

const (
	// slotMarkerTime is how long a node that could not reach its marker uses one for each slot.
	slotMarkerTime = time.Second
	// upkeepEvery is how long scripts may go on only comparing the marker with what it was.
	upkeepEvery = time.Second
)

// quarantine is a backend's setting, and what it knows of other clients' settings.
type quarantine struct {
	length time.Duration // zero for off
	// longest is what a marker last said, a time.Duration, for when that is lost.
	longest atomic.Int64
}

// causes puts the words of marker.lua into a user's.
var causes = map[string]string{
	"started":   "the server has just started",
	"restarted": "the server has restarted or lost keys",
	"promoted":  "the server has restarted or taken over from another",
	"flushed":   "the server has been flushed",
	"unmarked":  "the server is new to anylock or has lost keys",
	"evicted":   "the server has evicted or lost this name's keys",
	"forgetful": "the server has restarted or lost its data, or was never used with the others",
}

func (r reply) quarantineError() *backend.QuarantineError {
	return &backend.QuarantineError{Cause: cmp.Or(causes[r.rows[0]], causes["unmarked"]), Left: r.recheck}
}

// markers knows where one server's marker can be reached.
//
// Any key of the server will do, since each marker notices every loss by itself. One for
// the whole server is best: a quarantine begins when its marker is first checked, so each
// further marker can cost a further pause.
type markers struct {
	mu sync.Mutex
	// perNamespace is set if the user may not touch the default namespace.
	perNamespace bool
	// perSlotUntil is set if a script could not reach another slot than its own.
	perSlotUntil time.Time
	// seen is the marker that was last found, with what its server said and when.
	seen   string
	server *serverInfo
	seenAt time.Time
}

// locate returns the prefix of the marker's and the ledger's keys for req, and whether
// this client has found that marker before.
func (m *markers) locate(req *request) (prefix string, seenBefore bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := backend.Key{Namespace: backend.DefaultNamespace}
	if m.perNamespace {
		k.Namespace = req.claim.Namespace
	}
	if req.ownsNoSlot || !m.perSlotUntil.IsZero() && time.Now().Before(m.perSlotUntil) {
		return sidePrefix(k, req.slot()) + "slot-", false
	}
	prefix = sidePrefix(k, slots-1-req.slotsAbove)
	return prefix, prefix == m.seen
}

func (m *markers) found(prefix string, server *serverInfo) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen, m.server, m.seenAt = prefix, server, time.Now()
}

// known returns what the server has lately said with the marker at prefix, or nil.
func (m *markers) known(prefix string) *serverInfo {
	m.mu.Lock()
	defer m.mu.Unlock()
	if prefix != m.seen || time.Since(m.seenAt) > upkeepEvery {
		return nil
	}
	return m.server
}

// unreachable reports whether err says that a request did nothing because it could not
// reach its marker. If so, later requests look elsewhere.
func (m *markers) unreachable(err error) bool {
	if !redis.HasErrorPrefix(err, "NOMARKER ") {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(explain(err), backend.ErrDenied) {
		m.perNamespace = true
	} else {
		m.perSlotUntil = time.Now().Add(slotMarkerTime)
	}
	return true
}

// lossOf returns when the latest quarantine that any of replies tells of began.
func lossOf(replies ...reply) (loss time.Time) {
	for _, r := range replies {
		if r.server != nil && r.server.longest > 0 && r.server.lastLoss.After(loss) {
			loss = r.server.lastLoss
		}
	}
	return loss
}
