package redis_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// strayScene is a name that is held on two nodes of three, and a client whose try will win the third.
type strayScene struct {
	b     backend.Backend
	link  *faultnet.Link // to the third node
	third *redis.Client
	try   backend.Claim
}

func newStrayScene(t *testing.T) strayScene {
	t.Parallel()
	d, storeURL := startRedlock(t, 3)
	holder, _ := blindTo(t, storeURL, d.Nodes[2])
	_, err := holder.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	s := strayScene{third: driver(t, d.Nodes[2]), try: newClaim("name")}
	s.b, s.link = blindTo(t, storeURL, d.Nodes[2])
	s.link.Heal()
	eventually(t, "every node is connected", func() bool { return s.b.Unmark(t.Context(), s.try.Key) == nil })
	s.try.Try = true
	return s
}

func (s strayScene) hasVote(t *testing.T) bool {
	return s.third.Exists(t.Context(), "anylock:name").Val() == 1
}

// strand has the try refused while the third node's vote is on its way back.
func (s strayScene) strand(t *testing.T) {
	s.link.HoldReplies()
	before := scriptCalls(t, s.third)
	_, err := s.b.Acquire(t.Context(), s.try)
	wantErr(t, err, backend.ErrBusy)
	eventually(t, "the node has voted", func() bool { return scriptCalls(t, s.third) > before })
}

func TestRedlockTryWithdrawsALateVote(t *testing.T) {
	s := newStrayScene(t)
	s.strand(t)
	s.link.Cut()
	time.Sleep(300 * time.Millisecond)
	s.link.Heal()
	eventually(t, "the vote is gone", func() bool { return !s.hasVote(t) })
}

func TestRedlockTryWithdrawsAtClose(t *testing.T) {
	s := newStrayScene(t)
	s.link.Delay(150 * time.Millisecond)
	before := scriptCalls(t, s.third)
	_, err := s.b.Acquire(t.Context(), s.try)
	wantErr(t, err, backend.ErrBusy)
	check(t, s.b.Close())
	eventually(t, "the vote has come and gone", func() bool { return scriptCalls(t, s.third) > before && !s.hasVote(t) })
}

func TestRedlockReleaseReachesANodeThatMissedIt(t *testing.T) {
	s := newStrayScene(t)
	c := newClaim("free")
	_, err := s.b.Acquire(t.Context(), c)
	check(t, err)
	eventually(t, "the node has voted", func() bool { return s.third.Exists(t.Context(), "anylock:free").Val() == 1 })
	s.link.Cut()
	_, err = s.b.Release(t.Context(), c)
	check(t, err)
	time.Sleep(300 * time.Millisecond)
	s.link.Heal()
	eventually(t, "the vote is gone", func() bool { return s.third.Exists(t.Context(), "anylock:free").Val() == 0 })
}

// A split try joins again in each round, and one of those can arrive after the release.
func TestRedlockRoundAfterTheReleaseDoesNotJoin(t *testing.T) {
	t.Parallel()
	d, storeURL := startRedlock(t, 3)
	check(t, driver(t, d.Nodes[0]).Set(t.Context(), "anylock:name", "foreign", 0).Err())
	b, _ := blindTo(t, storeURL, d.Nodes[1])
	voter := driver(t, d.Nodes[2])
	for _, limit := range []int{backend.Exclusive, 2} {
		c := newClaim("name")
		c.Limit, c.Try = limit, true
		_, err := b.Acquire(t.Context(), c)
		wantErr(t, err, backend.ErrBusy)
		c.Try = false
		_, _ = b.Acquire(t.Context(), c) // as the late round would be sent
		if voter.Exists(t.Context(), "anylock:name").Val() == 1 {
			t.Fatalf("a claim with the limit %d joined after its release", limit)
		}
	}
}

// The nodes that never had the claim make a majority, and answer first.
func TestRedlockBusyTryHasLeftTheNodesThatVoted(t *testing.T) {
	t.Parallel()
	d, storeURL := startRedlock(t, 5)
	holder, _ := blindTo(t, storeURL, d.Nodes[3:]...)
	_, err := holder.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	busy, voting := newLink(t), newLink(t)
	links := map[string]*faultnet.Link{}
	for i, n := range d.Nodes {
		links[n.Addr] = []*faultnet.Link{busy, voting}[i/3]
	}
	b, try := openBackend(t, storeURL, links), newClaim("name")
	check(t, b.Unmark(t.Context(), try.Key))
	try.Try = true

	busy.HoldReplies()
	done := make(chan error, 1)
	go func() {
		_, err := b.Acquire(t.Context(), try)
		done <- err
	}()
	nodes := drivers(t, d.Nodes[3:])
	for _, node := range nodes {
		eventually(t, "the node has voted", func() bool { return node.Exists(t.Context(), "anylock:name").Val() == 1 })
	}
	time.Sleep(30 * time.Millisecond) // for the votes to get back
	voting.Delay(40 * time.Millisecond)
	busy.Heal()
	wantErr(t, <-done, backend.ErrBusy)
	for _, node := range nodes {
		if node.Exists(t.Context(), "anylock:name").Val() == 1 {
			t.Error("a node still has the claim")
		}
	}
}
