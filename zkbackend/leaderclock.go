package zkbackend

import (
	"context"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// freshFor is how long a reading of the leader's clock saves taking another.
	freshFor = 250 * time.Millisecond
	// leastJump is the smallest gain of that clock on ours that is taken for a jump.
	leastJump = 50 * time.Millisecond
)

// leaderClock tells how long ago a node was written, to a client that did not see it happen.
//
// The leader stamps every write with its wall clock, so the mtime of a write of our own is
// a reading of that clock. It is compared only with an mtime from the same leader, and
// not across a jump that this client has noticed.
type leaderClock struct {
	reading chan struct{} // held during a write that serves only to read the clock

	mu     sync.Mutex
	last   stamp
	steady int64 // the first zxid whose mtime can be compared with the last stamp
}

// stamp is a write of our own. It was made between sent and answered.
type stamp struct {
	zxid           int64
	mtime          time.Time
	sent, answered time.Time
}

// epochStart returns the first zxid of the leader that made zxid.
func epochStart(zxid int64) int64 { return zxid &^ (1<<32 - 1) }

// note takes in the Stat of a write of our own, which has just been answered.
func (c *leaderClock) note(stat *zk.Stat, sent time.Time) {
	c.record(stamp{zxid: stat.Mzxid, mtime: time.UnixMilli(stat.Mtime), sent: sent, answered: time.Now()})
}

func (c *leaderClock) record(next stamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if next.zxid <= c.last.zxid {
		return
	}
	elapsed := next.answered.Sub(c.last.sent)
	switch {
	case c.last.zxid == 0 || epochStart(next.zxid) != epochStart(c.last.zxid):
		c.steady = epochStart(next.zxid)
	case next.mtime.Sub(c.last.mtime) > elapsed+elapsed/1000+leastJump:
		c.steady = next.zxid
	}
	c.last = next
}

// writtenBy returns a local time by which a node, which has just been read, had been
// written. datable is false if no later reading of the clock will tell any better.
func (c *leaderClock) writtenBy(stat *zk.Stat) (at time.Time, datable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stat.Mzxid > c.last.zxid {
		return time.Now(), true
	}
	age := c.last.mtime.Sub(time.UnixMilli(stat.Mtime))
	if stat.Mzxid < c.steady || age < 0 {
		return time.Now(), false
	}
	// Both mtimes are cut to the millisecond.
	return c.last.answered.Add(-max(age-time.Millisecond, 0)), true
}

// covers reports whether another reading would add little to what is known of zxid.
func (c *leaderClock) covers(zxid int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return zxid <= c.last.zxid || time.Since(c.last.sent) < freshFor
}

// readClock sees to it that the write zxid, to a node in queue, can be dated. It makes,
// writes and deletes a child in one step. If that fails, the node just seems newer.
func (s *store) readClock(ctx context.Context, queue string, zxid int64) {
	if s.leader.covers(zxid) {
		return
	}
	select {
	case s.leader.reading <- struct{}{}:
		defer func() { <-s.leader.reading }()
	case <-ctx.Done():
		return
	}
	if s.leader.covers(zxid) {
		return
	}
	path, sent := queue+"/"+clockNode, time.Now()
	replies, err := repeat(ctx, s.session, func(conn *zk.Conn) ([]zk.MultiResponse, error) {
		return conn.Multi(
			&zk.CreateRequest{Path: path, Acl: s.acl},
			&zk.SetDataRequest{Path: path, Version: anyVersion},
			&zk.DeleteRequest{Path: path, Version: anyVersion})
	})
	if err == nil {
		s.leader.note(replies[1].Stat, sent)
	}
}
