package redis_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

// idle is how long a connection must rest to be tested soonest.
const idle = 300 * time.Millisecond

func wantUnconfirmed(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "0 of the 1") {
		t.Errorf("a request that waits for a frozen replica returned %v", err)
	}
}

// While the server waits for a replica it answers new connections, and the one that waits is not dead.
func TestAWaitForReplicasIsNotSilence(t *testing.T) {
	t.Parallel()
	_, replica, url := replicated(t)
	b := openBackend(t, url, nil)
	_, err := b.Acquire(t.Context(), newClaim("first"))
	check(t, err)

	check(t, replica.Freeze())
	time.Sleep(idle)
	_, err = b.Acquire(t.Context(), newClaim("second"))
	wantUnconfirmed(t, err)
}

// Each silence takes twice as long to find as the one before, so a holder cannot afford
// a first that includes a wait for the replicas, past or possible.
func TestReplicasDoNotProlongSilence(t *testing.T) {
	t.Parallel()
	_, replica, url := replicated(t)
	check(t, replica.Freeze())
	eventually(t, "a dead connection is found in less time than the replicas have", func() bool {
		link := newLink(t)
		b := through(t, url, link)
		_, err := b.Acquire(t.Context(), newClaim(rand.Text()))
		wantUnconfirmed(t, err)
		time.Sleep(idle)

		link.Forget()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = b.Acquire(ctx, newClaim(rand.Text()))
		return errors.Is(err, kit.ErrSilent)
	})
}
