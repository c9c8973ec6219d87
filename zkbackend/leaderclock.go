package zkbackend

import (
	"context"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"
)

const (
	// freshFor is how long a reading of the leader's clock saves taking another.
	freshFor = 250 * time.Millisecond
	// leastJump is the smallest gain of that clock on ours that is taken for a jump.
	leastJump = 50 * time.Millisecond
	// maxSkew is how far one server's clock may be ahead of another's.
	maxSkew = time.Minute
)

// leaderClock tells how long ago a node was written, to a client that did not see it happen.
//
// The leader stamps every write with its wall clock, so the mtime of a write of our own is
// a reading of that clock. It is not compared with an mtime from before a jump that
// this client has noticed.
type leaderClock struct {
	reading *semaphore.Weighted // held during a write that serves only to read the clock

	mu     sync.Mutex
	last   stamp
	jumped stamp // the first after the last jump
}

// stamp is a write of our own. It was made between sent and answered.
type stamp struct {
	zxid           int64
	mtime          time.Time
	sent, answered time.Time
}

// sameLeader reports whether one leader made two zxids.
func sameLeader(a, b int64) bool { return a>>32 == b>>32 }

// hasNoEpoch reports whether a standalone server made a zxid. An ensemble's leaders count from one.
func hasNoEpoch(zxid int64) bool { return zxid > 0 && zxid>>32 == 0 }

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
	gain := next.mtime.Sub(c.last.mtime) - elapsed - elapsed/1000
	tolerated := leastJump
	if !sameLeader(next.zxid, c.last.zxid) {
		tolerated = maxSkew
	}
	if c.last.zxid != 0 && gain > tolerated {
		c.jumped = next
	}
	c.last = next
}

// writtenBy returns a local time by which a node, which has just been read, had been written.
func (c *leaderClock) writtenBy(stat *zk.Stat) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stat.Mzxid > c.last.zxid {
		return time.Now()
	}
	if stat.Mzxid < c.jumped.zxid {
		return c.jumped.answered
	}
	// Both mtimes are cut to the millisecond.
	age := c.last.mtime.Sub(time.UnixMilli(stat.Mtime)) - time.Millisecond
	if !sameLeader(stat.Mzxid, c.last.zxid) {
		if !isLasting(stat) {
			return c.last.answered // its session ends it, with no trust in two clocks
		}
		age -= maxSkew
	}
	return c.last.answered.Add(-max(age, 0))
}

// covers reports whether another reading would add little to what is known of zxid.
func (c *leaderClock) covers(zxid int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return zxid <= c.last.zxid || time.Since(c.last.sent) < freshFor
}

// readClock sees to it that the write zxid, to a node in queue, can be dated. It makes,
// writes and deletes a child in one step. If that fails, the node just seems newer.
func (s *store) readClock(ctx context.Context, dir string, zxid int64) {
	if s.leader.covers(zxid) || s.leader.reading.Acquire(ctx, 1) != nil {
		return
	}
	defer s.leader.reading.Release(1)
	if s.leader.covers(zxid) {
		return
	}
	path, sent := dir+"/"+clockNode, time.Now()
	replies, err := repeat(ctx, s.session, func(conn *zk.Conn) ([]zk.MultiResponse, error) {
		return conn.Multi(
			&zk.CreateRequest{Path: path, Acl: s.acl()},
			&zk.SetDataRequest{Path: path, Version: anyVersion},
			&zk.DeleteRequest{Path: path, Version: anyVersion})
	})
	if err == nil {
		s.leader.note(replies[1].Stat, sent)
	}
}
