package zkbackend

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/ordered"
)

func parse(t *testing.T, raw string) *backend.URL {
	t.Helper()
	u, err := backend.ParseURL(raw)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func TestBadURLs(t *testing.T) {
	for raw, cause := range map[string]string{
		"zk://127.0.0.1/a//b":                 "path",
		"zk://127.0.0.1/a/../b":               "path",
		"zk://user@127.0.0.1":                 "password",
		"zk://a%3Ab:secret@127.0.0.1":         "colon",
		"zk://127.0.0.1?session_timeout=soon": "duration",
		"zk://127.0.0.1?session_timeout=-1s":  "between",
		"zk://127.0.0.1?session_timeout=999h": "between",
		"zk://127.0.0.1?acl=user":             "user name",
		"zk://u:secret@127.0.0.1?acl=world":   "open",
		"zookeeper://127.0.0.1?timeout=1s":    "session_timeout",
	} {
		_, err := backend.Open(parse(t, raw))
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v, want ErrInvalid about %q", raw, err, cause)
		}
	}
}

func TestSessionTimeout(t *testing.T) {
	for query, want := range map[string]time.Duration{
		"ttl=15s":                      30 * time.Second,
		"session_timeout=30":           30 * time.Second,
		"ttl=10ms":                     2 * time.Second,
		"ttl=2000000h":                 24 * time.Hour,
		"ttl=1m&Session_Timeout= 10S/": 10 * time.Second,
	} {
		if got, err := sessionTimeout(parse(t, "zk://127.0.0.1?"+query)); got != want || err != nil {
			t.Errorf("%q gives %v and error %v, want %v", query, got, err, want)
		}
	}
}

const ours = "_c_0123456789abcdef0123456789abcdef-"

func TestParseNodes(t *testing.T) {
	nodes := parseNodes([]string{
		ours + "5-lock-0000000012", "leases", "abc__rlock__0000000003", ours + "0-lock-0000000004", ours + "lock-0000000010",
	})
	slices.SortFunc(nodes, node.Compare)
	var foreign []bool
	var limits []int
	for _, n := range nodes {
		foreign, limits = append(foreign, n.ID == ""), append(limits, n.Limit)
	}
	if !slices.Equal(limits, []int{1, 0, 1, 5}) || !slices.Equal(foreign, []bool{true, false, true, false}) {
		t.Errorf("the queue is %+v", nodes)
	}
}

func TestSaturatedSequence(t *testing.T) {
	for sequence, want := range map[string]bool{
		"0000000000": false, "2147483646": false, "2147483647": true, "-2147483648": true, "-1000000000": true, "-000000001": true,
	} {
		if n, _ := parseNode(ours + "1-lock-" + sequence); saturated(n) != want {
			t.Errorf("sequence %s: want saturated to be %v", sequence, want)
		}
	}
}

func TestClock(t *testing.T) {
	const timeout = 4 * time.Second // so half a tick is at most 1 s
	zero := time.Now()
	at := func(ms int) time.Time { return zero.Add(time.Duration(ms) * time.Millisecond) }
	var c clock
	for _, step := range []struct {
		why            string
		session        int64
		sent, answered int
		reported       time.Time
	}{
		{"one beat proves nothing", 1, 0, 300, time.Time{}},
		{"half a tick counts from the answer", 1, 1200, 5000, time.Time{}},
		{"the proof is of the sending", 1, 5500, 5510, at(0)},
		{"the latest beat that is old enough counts", 1, 6510, 6520, at(5500)},
		{"a new session starts over", 2, 9000, 9010, time.Time{}},
	} {
		c.record(step.session, beat{at(step.sent), at(step.answered)}, timeout)
		if !c.reported.Equal(step.reported) {
			t.Errorf("%s: reported is %v, want %v", step.why, c.reported, step.reported)
		}
	}
}

func TestLeaderClock(t *testing.T) {
	const second = 2 << 32 // the first zxid of the second leader
	local := time.Now().Add(-time.Hour)
	at := func(s int) time.Time { return local.Add(time.Duration(s) * time.Second) }
	var c leaderClock
	for _, step := range []struct {
		why               string
		zxid              int64 // of our own write, with its mtime and our time in seconds
		mtime, now        int
		nodeZxid          int64
		nodeMtime, wantAt int
	}{
		{"an age is the difference of two mtimes", 1<<32 + 10, 5000, 100, 1<<32 + 5, 4980, 80},
		{"a steady clock stays good", 1<<32 + 20, 5010, 110, 1<<32 + 5, 4980, 80},
		{"a reply that was overtaken is left out", 1<<32 + 15, 5005, 120, 1<<32 + 5, 4980, 80},
		{"a jump ahead spoils what came before", 1<<32 + 30, 9000, 130, 1<<32 + 25, 5015, 130},
		{"and not what comes after", 1<<32 + 40, 9010, 140, 1<<32 + 35, 9005, 135},
		{"a jump back spoils a time that is now ahead", 1<<32 + 50, 7000, 150, 1<<32 + 35, 9005, 150},
		{"another leader's clock may be ahead", second + 10, 7010, 160, 1<<32 + 50, 7000, 160},
		{"its own writes compare", second + 20, 7020, 170, second + 1, 7005, 155},
		{"the earlier leader's compare less a minute", second + 30, 7120, 270, 1<<32 + 50, 7000, 210},
		{"a leader that is further ahead is a jump", 3<<32 + 10, 7200, 280, second + 30, 7120, 280},
	} {
		c.record(stamp{zxid: step.zxid, mtime: time.Unix(int64(step.mtime), 0), sent: at(step.now), answered: at(step.now)})
		got := c.writtenBy(&zk.Stat{Mzxid: step.nodeZxid, Mtime: int64(step.nodeMtime) * 1000})
		if late := got.Sub(at(step.wantAt)); late < 0 || late > time.Millisecond {
			t.Errorf("%s: the node is dated %v", step.why, got.Sub(local))
		}
	}
	c.record(stamp{zxid: 4<<32 + 10, mtime: time.Unix(7400, 0), sent: at(480), answered: at(480)})
	if got := c.writtenBy(&zk.Stat{Mzxid: 3<<32 + 10, Mtime: 7200 * 1000, EphemeralOwner: 1}); !got.Equal(at(480)) {
		t.Errorf("an ephemeral node is dated %v, by two leaders' clocks", got.Sub(local))
	}
}

func TestScanFindsRepliesHoweverTheyAreCut(t *testing.T) {
	reply := func(xid int32, zxid uint64, body int) []byte {
		packet := binary.BigEndian.AppendUint32(nil, uint32(16+body))
		packet = binary.BigEndian.AppendUint32(packet, uint32(xid))
		packet = binary.BigEndian.AppendUint64(packet, zxid)
		return append(append(packet, 0, 0, 0, 0), bytes.Repeat([]byte{0x7f}, body)...)
	}
	// A read that lags, an event, the first multi, and a reply with no body.
	stream := slices.Concat(reply(1, 3, 50), reply(-1, 99, 30), reply(2, 10, 9), reply(3, 12, 0))
	for size := 1; size <= len(stream); size++ {
		for before, wentBack := range map[int64]bool{10: false, 11: true} {
			s := &socket{e: &ensemble{rollback: ordered.NewRollbackDetector("zxid")}, seenBefore: before}
			s.firstMulti.Store(2)
			for piece := range slices.Chunk(stream, size) {
				s.scan(piece)
			}
			if d := s.e.rollback; d.Highest() != 12 || (d.Err() != nil) != wentBack {
				t.Fatalf("in pieces of %d after zxid %d, the highest is %d with error %v", size, before, d.Highest(), d.Err())
			}
		}
	}
}
