package ordered_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/ordered"
)

func TestLateAndStaleRepliesAreNoRollback(t *testing.T) {
	d := ordered.NewRollbackDetector("revision")
	d.Observe(5)
	slow := d.Highest()
	d.Confirm(d.Highest(), 9)
	d.Confirm(slow, 6)
	d.Observe(2)
	if d.Err() != nil || d.Highest() != 9 {
		t.Fatalf("the highest is %d, with error %v", d.Highest(), d.Err())
	}
}

func TestRollbackOutlastsCatchingUp(t *testing.T) {
	d := ordered.NewRollbackDetector("revision")
	d.Observe(9)
	d.Confirm(d.Highest(), 8)
	d.Confirm(d.Highest(), 20)
	if err := d.Err(); !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), "revision 9 to 8") {
		t.Fatalf("the error is %v", err)
	}
}
