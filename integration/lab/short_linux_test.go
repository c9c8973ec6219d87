//go:build slow

package lab_test

import (
	"testing"

	"github.com/anylock/anylock/internal/lab/result"
)

// TestShortForm runs the cells that the lab is known for. Exit code 0 says that all
// were exercised, and that none contradicts the guarantees.
func TestShortForm(t *testing.T) {
	u := newUser(t)
	compare := func(t *testing.T, args ...string) result.Run {
		// No limit of cmdtest's: the lab bounds each of its own waits.
		p := u.Command(program, append([]string{"compare", "--json=run.json"}, args...)...)
		if err := p.Run(); err != nil {
			t.Fatalf("%v\n%s\n%s", err, &p.Stderr, &p.Stdout)
		}
		u.leftNothing()
		return u.results("run.json")
	}

	t.Run("a paused holder, and the controls", func(t *testing.T) {
		run := compare(t, "--faults=holder-paused")
		for _, s := range run.Stores {
			if c := s.Cells[0]; c.LostPlain == 0 || c.LostFenced != 0 || c.Refused == 0 || c.NotTold == 0 || c.Overlaps != 0 {
				t.Errorf("%s: %+v", s.Name, c.Counts)
			}
		}
		if len(run.Stores) != 11 || len(run.Controls) != 5 {
			t.Errorf("%d stores and %d controls ran", len(run.Stores), len(run.Controls))
		}
		for _, c := range run.Controls {
			if !c.Caught {
				t.Errorf("%s got through", c.Name)
			}
		}
	})

	for name, want := range map[string]struct {
		stores, faults string
		verdicts       map[[2]string]result.Verdict
	}{
		"failover": {"sentinel,sentinel-replicas,etcd,zookeeper", "failover", map[[2]string]result.Verdict{
			{"sentinel", "failover"}: result.TwoHolders,
		}},
		"Redlock": {"redlock,redlock-unguarded", "holder-killed,holder-cut,bad-replies,restart,minority-down,majority-down,empty-node,early-expiry", map[[2]string]result.Verdict{
			{"redlock-unguarded", "empty-node"}: result.TwoHolders,
			{"redlock", "early-expiry"}:         result.TwoHolders,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run := compare(t, "--stores="+want.stores, "--faults="+want.faults, "--no-controls")
			for at, verdict := range want.verdicts {
				if c := cell(t, run, at[0], at[1]); c.Verdict != verdict || c.Refused == 0 {
					t.Errorf("%s is %q, with %+v", at, c.Verdict, c.Counts)
				}
			}
		})
	}
}
