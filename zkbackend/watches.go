package zkbackend

import (
	"encoding/binary"
	"time"
)

// On a new socket the driver renews its watches from the last zxid that it saw, which
// it reads with no lock while replies write it. So requests are held back until that
// renewal has left, or for watchesFirst, since there may be no watch left to renew.
const watchesFirst = 50 * time.Millisecond

const opClose, opGetData, opMulti, opSetAuth, opSetWatches = -11, 4, 14, 100, 101

// send writes one packet: its length, its xid, its opcode and a body.
func (s *socket) send(packet []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	xid, op := int32(binary.BigEndian.Uint32(packet[4:])), int32(binary.BigEndian.Uint32(packet[8:]))
	if op == opGetData && packet[len(packet)-1] == 1 {
		s.e.watched.Store(true)
	}
	if op == opMulti {
		s.firstMulti.CompareAndSwap(0, xid)
	}
	switch {
	case op == opClose && s.e.kept.Load():
		_ = s.Close()
	case !s.holding || op == opSetAuth:
		s.write(packet)
	case op == opSetWatches:
		s.write(packet)
		s.stopHolding()
	default:
		if s.held == nil {
			time.AfterFunc(watchesFirst, func() {
				s.writing.Lock()
				defer s.writing.Unlock()
				s.stopHolding()
			})
		}
		s.held = append(s.held, packet...)
	}
}

// stopHolding needs s.writing.
func (s *socket) stopHolding() {
	s.holding = false
	if s.held != nil {
		s.write(s.held)
		s.held = nil
	}
}
