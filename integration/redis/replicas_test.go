package redis_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

// idle is how long a connection must rest to be tested soonest.
const idle = 300 * time.Millisecond

// While the server waits for a replica it answers new connections, and the one that waits is not dead.
func TestAWaitForReplicasIsNotSilence(t *testing.T) {
	t.Parallel()
	_, replica, url := replicated(t)
	b := openBackend(t, url, nil)
	_, err := b.Acquire(t.Context(), newClaim("first"))
	check(t, err)

	check(t, replica.Freeze())
	time.Sleep(idle)
	if _, err := b.Acquire(t.Context(), newClaim("second")); err == nil || !strings.Contains(err.Error(), "0 of the 1") {
		t.Errorf("a grant that waits for a frozen replica returned %v", err)
	}
}

// Each silence takes twice as long to find as the one before. If the wait for the replicas
// is part of the first, three take over 9 s, which is nearly all that a holder has.
func TestReplicasDoNotProlongSilence(t *testing.T) {
	t.Parallel()
	_, _, url := replicated(t)
	link := newLink(t)
	b := through(t, url, link)
	ticket, err := b.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	time.Sleep(idle)

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	for range 3 {
		link.Forget()
		_, err = b.Renew(ctx, ticket)
		wantErr(t, err, kit.ErrSilent)
	}
	_, err = b.Renew(t.Context(), ticket)
	check(t, err)
}
