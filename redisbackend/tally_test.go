package redisbackend

import (
	"errors"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

func tallyOf(nodes int, replies ...reply) *tally {
	t := &tally{addrs: []string{"a", "b", "c", "d", "e"}[:nodes]}
	for node, r := range replies {
		t.answers = append(t.answers, answer{r, node})
	}
	return t
}

func vote(token, permit int64) reply { return reply{status: statusHeld, number: token, permit: permit} }

func TestElect(t *testing.T) {
	for name, c := range map[string]struct {
		votes         *tally
		token, permit int64
		granted       bool
	}{
		"a majority agrees":         {tallyOf(3, vote(7, 1), vote(9, 1), vote(7, 1)), 7, 1, true},
		"the tokens differ":         {tallyOf(3, vote(7, 1), vote(9, 1)), 9, 1, false},
		"the permits differ":        {tallyOf(3, vote(7, 1), vote(7, 2)), 7, 0, false},
		"no permit is no agreement": {tallyOf(3, vote(7, 0), vote(7, 0)), 7, 0, false},
		"half is no majority":       {tallyOf(4, vote(7, 1), vote(7, 1), vote(8, 1)), 8, 1, false},
	} {
		if token, permit, granted := c.votes.elect(); token != c.token || permit != c.permit || granted != c.granted {
			t.Errorf("%s: token %d, permit %d, granted %v", name, token, permit, granted)
		}
	}
}

func TestFailureIsDefiniteOnlyWithoutAMajority(t *testing.T) {
	denied, away := reply{err: backend.ErrDenied}, reply{err: errors.New("away")}
	if err := tallyOf(3, denied, away).failure(nil, statusHeld); backend.IsPermanent(err) {
		t.Errorf("one refusal of three is definite: %v", err)
	}
	if err := tallyOf(3, denied, denied).failure(nil, statusHeld); !errors.Is(err, backend.ErrDenied) {
		t.Errorf("two refusals of three are not definite: %v", err)
	}
}

func TestQuarantineLastsUntilThereIsAMajority(t *testing.T) {
	out := func(left time.Duration) reply {
		return reply{status: statusQuarantined, recheck: left, rows: []string{"started"}}
	}
	err := tallyOf(5, out(9*time.Second), out(time.Second), out(5*time.Second), out(3*time.Second), vote(1, 1)).failure(nil, statusHeld)
	if quarantine, ok := errors.AsType[*backend.QuarantineError](err); !ok || quarantine.Left != 3*time.Second {
		t.Errorf("got %v", err)
	}
}
