package zkbackend

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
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
		"zk://127.0.0.1?session_timeout=30":   "unit",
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

func TestParseQueue(t *testing.T) {
	nodes, limits := parseQueue([]string{
		ours + "5-lock-0000000012", "leases", "abc__rlock__0000000003", ours + "0-lock-0000000004", ours + "lock-0000000010",
	})
	var foreign []bool
	for _, n := range nodes {
		foreign = append(foreign, n.id == "")
	}
	if !slices.Equal(limits, []int{1, 0, 1, 5}) || !slices.Equal(foreign, []bool{true, false, true, false}) {
		t.Errorf("the queue is %+v", nodes)
	}
}

func TestSaturatedSequence(t *testing.T) {
	for sequence, want := range map[string]bool{
		"0000000000": false, "2147483646": false, "2147483647": true, "-2147483648": true, "-1000000000": true, "-000000001": true,
	} {
		if n, _ := parseNode(ours + "1-lock-" + sequence); n.saturated() != want {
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
		if c.record(step.session, beat{at(step.sent), at(step.answered)}, timeout); !c.reported.Equal(step.reported) {
			t.Errorf("%s: reported is %v, want %v", step.why, c.reported, step.reported)
		}
	}
}
