package result

import (
	"errors"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/history"
)

func TestATrialThatProvesNothingIsNeverHeld(t *testing.T) {
	before, after := history.Lease{Token: 1, Granted: 1, ValidUntil: 9, Left: 2}, history.Lease{Token: 2, Granted: 20, ValidUntil: 29, Left: 21}
	for reason, c := range map[string]struct {
		leases []history.Lease
		err    error
	}{
		"":                  {leases: []history.Lease{before, after}},
		"no grant came bef": {leases: []history.Lease{after}},
		"no grant came aft": {leases: []history.Lease{before}},
		"the fault missed":  {[]history.Lease{before, after}, errors.New("the fault missed")},
	} {
		var trial Trial
		trial.Record(history.History{Leases: c.leases, Faults: []history.Fault{{From: 10, To: 11}}, End: 30}, 100, c.err)
		cell := Cell{Promise: guarantees.Holds, Trials: []Trial{trial}}
		cell.Judge()
		want, exercised := NotExercised, 0
		if reason == "" {
			want, exercised = Held, 1
		}
		unproven := Run{Stores: []Store{{Cells: []Cell{cell}}}}.Problems().Unproven
		if cell.Verdict != want || cell.Exercised != exercised || len(unproven) != 1-exercised || !strings.HasPrefix(trial.NotExercised, reason) {
			t.Errorf("%q: got %+v", reason, cell)
		}
	}
}

func TestContradictions(t *testing.T) {
	promises := []guarantees.Outcome{guarantees.Holds, guarantees.Fenced, guarantees.TwoHolders, guarantees.TokensFall}
	for _, c := range []struct {
		counts history.Counts
		want   Verdict
		// broken is how many of the promises, from the strongest on, the counts contradict.
		broken int
	}{
		{history.Counts{}, Held, 0},
		{history.Counts{NotTold: 1, LostPlain: 1}, NeedsFence, 0},
		{history.Counts{Overlaps: 1}, TwoHolders, 2},
		{history.Counts{TokenOrder: 1}, TokensFell, 3},
		{history.Counts{LostFenced: 1}, TokensFell, 3},
		{history.Counts{Stuck: 1}, Stuck, 4},
	} {
		for i, promise := range promises {
			cell := Cell{Promise: promise, Trials: []Trial{{Counts: c.counts}, {}}}
			cell.Judge()
			wrong := Run{Stores: []Store{{Cells: []Cell{cell}}}}.Problems().Wrong
			if cell.Verdict != c.want || (len(wrong) == 1) != (i < c.broken) {
				t.Errorf("%+v under %q is %q, with the problems %q", c.counts, promise, cell.Verdict, wrong)
			}
		}
	}
}

func TestAnOverlapCountsInASpoiledTrial(t *testing.T) {
	cell := Cell{Promise: guarantees.Holds, Trials: []Trial{{Counts: history.Counts{Overlaps: 1}, NotExercised: "spoiled"}}}
	cell.Judge()
	if !cell.Contradicts {
		t.Errorf("got %+v", cell)
	}
}

func TestAControlMustShowItsOwnFlawEveryTime(t *testing.T) {
	showing := func(kind history.Kind) Trial {
		return Trial{Timeline: &Timeline{Violations: []history.Violation{{Kind: kind}}}}
	}
	for name, trials := range map[string][]Trial{
		"caught":       {showing(history.Overlap), showing(history.Overlap)},
		"only once":    {showing(history.Overlap), {}},
		"another flaw": {showing(history.NotTold)},
		"never run":    nil,
	} {
		c := Control{Sign: history.Overlap, Cell: Cell{Trials: trials}}
		c.Judge()
		if wrong := (Run{Controls: []Control{c}}).Problems().Wrong; (len(wrong) == 0) != (name == "caught") {
			t.Errorf("%s: the problems are %q", name, wrong)
		}
	}
}
