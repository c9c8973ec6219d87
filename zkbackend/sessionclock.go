package zkbackend

import (
	"context"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend/kit"
)

// clock works out when the leader last restarted the session's timer.
//
// A committed write does not show that it did. A follower only notes that a client
// was active, and reports it when the leader next pings, every half tick. So it
// takes three steps to prove that the timer restarted after a beat was sent:
//
//  1. the beat is answered, so the follower has made its note;
//  2. a Sync sent over half a tick later is answered, so a ping came ahead of it;
//  3. a write sent after that is committed, so the report went ahead of it.
//
// A handshake takes the place of the first two, since it waits for the leader.
// For the same reason a reconnection between the steps does no harm.
type clock struct {
	session  int64
	beats    []beat    // those that have had the first step
	reported time.Time // when the latest beat to have had the second was sent
	moved    chan struct{}
}

type beat struct{ sent, answered time.Time }

// halfTick bounds the leader's interval between pings. A server grants no session
// shorter than two ticks unless told to, and a tick is taken to be 4 s at most.
func halfTick(timeout time.Duration) time.Duration { return min(timeout/4, 2*time.Second) }

func (c *clock) record(session int64, b beat, timeout time.Duration) {
	if session != c.session {
		c.session, c.beats, c.reported = session, nil, time.Time{}
	}
	for len(c.beats) > 0 && b.sent.Sub(c.beats[0].answered) >= halfTick(timeout) {
		c.reported, c.beats = c.beats[0].sent, c.beats[1:]
	}
	c.beats = append(c.beats, b)
}

// promise says that a session lasts until a time, provided that a write which is
// sent from now on is committed in it.
type promise struct {
	session int64
	until   time.Time
}

// beat keeps the promise over half a timeout ahead, at no cost in writes.
func (s *session) beat() {
	for {
		id, b, err := s.sync()
		timeout := s.timeout()
		wait := maxRedial
		if err == nil {
			s.mu.Lock()
			s.clock.record(id, b, timeout)
			close(s.clock.moved)
			s.clock.moved = make(chan struct{})
			wait = timeout/7 - b.answered.Sub(b.sent) // or the beats would thin out on a slow link
			if s.clock.reported.IsZero() {
				wait = min(wait, halfTick(timeout)*8/7)
			}
			s.mu.Unlock()
		}
		if !kit.Sleep(s.tasks.Context(), wait) {
			return
		}
	}
}

func (s *session) sync() (session int64, b beat, err error) {
	conn, err := s.await(s.tasks.Context())
	if err != nil {
		return 0, b, err
	}
	session, b.sent = conn.SessionID(), time.Now()
	_, err = call(s.tasks.Context(), s, func(*zk.Conn) (string, error) { return conn.Sync("/") })
	b.answered = time.Now()
	if err == nil && conn.SessionID() != session {
		return s.sync()
	}
	return session, b, err
}

// promise returns the best one for the session in use. It waits for one that
// lies at least a quarter of the timeout ahead if fresh is set.
func (s *session) promise(ctx context.Context, fresh bool) (promise, error) {
	for {
		conn, err := s.await(ctx)
		if err != nil {
			return promise{}, s.explain(err)
		}
		current, timeout := conn.SessionID(), s.timeout()
		var restarted time.Time
		if session, sent := s.greeted(); session == current {
			restarted = sent
		}
		s.mu.Lock()
		if s.clock.session == current && s.clock.reported.After(restarted) {
			restarted = s.clock.reported
		}
		moved := s.clock.moved
		s.mu.Unlock()

		p := promise{current, restarted.Add(timeout)}
		if !fresh || time.Until(p.until) > timeout/4 {
			return p, nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
		case <-s.tasks.Context().Done():
			return promise{}, zk.ErrClosing
		}
	}
}
