package zkbackend

import (
	"context"
	"encoding/binary"
	"time"
)

const probeEvery, probeFor = 500 * time.Millisecond, 3 * time.Second

// loseAll ends every claim, once the store has gone back.
func (s *store) loseAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if c.lost != nil && !c.over {
			go c.lost() // without s.mu
		}
	}
	s.wakeups.WakeAll()
}

// probe finds out why servers hang up on the handshake. They do so to a client that has
// seen a later zxid than they have, whether they lag or have lost their data. A new session
// has seen nothing, so it gets in, and its first write shows where the ensemble stands.
func (e *ensemble) probe(ctx context.Context) {
	e.mu.Lock()
	turnedAway := e.turnedAway
	e.turnedAway = false
	e.mu.Unlock()
	if !turnedAway || e.rollback.Highest() == 0 || e.rollback.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeFor)
	defer cancel()
	other := &ensemble{addrs: e.addrs, dial: e.dial, tls: e.tls, login: e.login, asked: e.asked, rollback: e.rollback}
	session := newSession(other.start())
	defer session.close()
	_ = session.check(ctx, "/", anyVersion) // Its socket does the rest.
}

// replyHeader is the size of what starts each reply: its length, xid, zxid and error.
const replyHeader = 4 + 4 + 8 + 4

// scan finds the headers among the bytes that a server sends, for the zxid that the
// driver keeps to itself.
func (s *socket) scan(data []byte) {
	for len(data) > 0 {
		skip := min(s.bodyLeft, len(data))
		s.bodyLeft, data = s.bodyLeft-skip, data[skip:]
		take := min(replyHeader-len(s.header), len(data))
		s.header, data = append(s.header, data[:take]...), data[take:]
		if len(s.header) == replyHeader {
			s.bodyLeft = max(int(int32(binary.BigEndian.Uint32(s.header)))+4-replyHeader, 0)
			s.noteReply(s.header[4:])
			s.header = s.header[:0]
		}
	}
}

// noteReply judges a server by its first multi, since a read may lag and that has been
// through a majority. The replies after it can only show more.
func (s *socket) noteReply(header []byte) {
	xid := int32(binary.BigEndian.Uint32(header))
	zxid := int64(binary.BigEndian.Uint64(header[4:]))
	failed := binary.BigEndian.Uint32(header[12:]) != 0
	switch {
	case xid <= 0: // a ping, an event or a login
	case xid != s.firstMulti.Load():
		s.e.rollback.Observe(zxid)
	case failed:
		s.firstMulti.Store(0)
	default:
		s.e.rollback.Confirm(s.seenBefore, zxid)
		s.standalone.Store(hasNoEpoch(zxid))
	}
}
