package zookeeper_test

import (
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// replace gives c a new ID, from a client that then closes.
func (s server) replace(t *testing.T, c backend.Claim) backend.Claim {
	t.Helper()
	b, id := openBackend(t, s.URL), claimid.New()
	replacer, ok := b.(backend.Replacer)
	if !ok {
		t.Fatal("the backend is no Replacer")
	}
	must(t, replacer.Replace(t.Context(), c.Key, c.ID, id))
	wantError(t, replacer.Replace(t.Context(), c.Key, c.ID, claimid.New()), backend.ErrLost)
	must(t, b.Close())
	c.ID = id
	return c
}

func (s server) replacedOutlastsItsClient(t *testing.T) {
	b, observer := openBackend(t, s.URL+"?session_timeout=1m"), open(t, s.URL)
	c := newClaim("replaced", time.Minute)
	c.Owner = "+1 an owner"
	ticket := acquire(t, b, c)
	next := s.replace(t, c)
	_, err := b.Renew(t.Context(), ticket)
	wantError(t, err, backend.ErrLost)
	for _, by := range []backend.Backend{b, b, openBackend(t, s.URL)} {
		if wasLive, err := by.Release(t.Context(), c); wasLive || err != nil {
			t.Fatalf("Release of the old ID gives %v and error %v", wasLive, err)
		}
	}
	must(t, b.Close())
	if e := inspect(t, observer, "replaced"); len(e) != 1 || e[0].ID != next.ID || e[0].Owner != c.Owner || int64(e[0].Token) != ticket.Token {
		t.Fatalf("the queue is %+v", e)
	}
	busy(t, observer, "replaced")
	release(t, openBackend(t, s.URL), next)
	lock(t, observer, "replaced")
}

// Nobody else wants the name, and the session lives on.
func (s server) replacedRunsOut(t *testing.T) {
	ticket := acquire(t, openBackend(t, s.URL), newClaim("runs out", 5*time.Second))
	s.replace(t, ticket.Claim)
	eventually(t, "the node is gone", func() bool { return len(s.children(t, "/anylock/runs out")) == 0 })
	if early := time.Until(ticket.Until); early > 0 {
		t.Fatalf("the node went %v early", early)
	}
}

func (s server) replacedAgain(t *testing.T) {
	b := openBackend(t, s.URL)
	for _, c := range []backend.Claim{newClaim("again", time.Minute), lasting("again", time.Minute)} {
		acquire(t, b, c)
		last := s.replace(t, s.replace(t, c))
		if wasLive, err := b.Release(t.Context(), last); !wasLive || err != nil {
			t.Fatalf("Release of the last ID gives %v and error %v", wasLive, err)
		}
	}
}

func (s server) replaceKeepsTheEnd(t *testing.T) {
	const age = 3 * time.Second
	c, observer := lasting("keeps", time.Hour), open(t, s.URL)
	acquire(t, openBackend(t, s.URL), c)
	before := inspect(t, observer, "keeps")[0].Expires
	time.Sleep(age)
	s.replace(t, c)
	if moved := inspect(t, observer, "keeps")[0].Expires.Sub(before); moved < 0 || moved >= age {
		t.Fatalf("the claim's end moved by %v", moved)
	}
}

// replacedIsSealed plays a client that renews by writing its data back, whatever it finds.
func (s server) replacedIsSealed(t *testing.T) {
	const data = "anylock/1 60000 theirs"
	c := newClaim("sealed", time.Minute)
	s.create(t, "/anylock/sealed", "anylock/1", zk.FlagPersistent)
	node := s.create(t, "/anylock/sealed/_c_"+c.ID+"-1-lock-", data, zk.FlagEphemeralSequential)
	s.replace(t, c)
	_, err := s.raw.Set(node, []byte(data), -1)
	wantError(t, err, zk.ErrNoAuth)
	must(t, s.raw.Delete(node, -1))
}
