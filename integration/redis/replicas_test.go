package redis_test

import (
	"strings"
	"testing"
	"time"
)

// While the server waits for a replica it answers new connections, and the one that waits is not dead.
func TestAWaitForReplicasIsNotSilence(t *testing.T) {
	t.Parallel()
	_, replica, url := replicated(t)
	b := openBackend(t, url, nil)
	_, err := b.Acquire(t.Context(), newClaim("first"))
	check(t, err)

	check(t, replica.Freeze())
	time.Sleep(300 * time.Millisecond) // a connection that has been idle is tested soonest
	if _, err := b.Acquire(t.Context(), newClaim("second")); err == nil || !strings.Contains(err.Error(), "0 of the 1") {
		t.Errorf("a grant that waits for a frozen replica returned %v", err)
	}
}
