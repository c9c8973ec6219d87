//go:build slow

package lab_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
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
		if len(run.Stores) != 19 || len(run.Controls) != 5 {
			t.Errorf("%d stores and %d controls ran", len(run.Stores), len(run.Controls))
		}
		for _, c := range run.Controls {
			if !c.Caught {
				t.Errorf("%s got through", c.Name)
			}
		}
	})

	// Every cell that is not listed must show no overlap.
	for name, want := range map[string]struct {
		stores, faults string
		twoHolders     []string
	}{
		"failover": {
			"sentinel,sentinel-replicas,sentinel-unguarded,cluster,etcd,zookeeper,postgres-standby,mariadb-replica", "failover,planned-failover",
			[]string{"sentinel-unguarded/failover", "sentinel-unguarded/planned-failover"},
		},
		"Redis": {
			"redis-volatile,redis-unguarded", "restart,flush,eviction,early-expiry",
			[]string{"redis-unguarded/restart", "redis-unguarded/flush", "redis-unguarded/eviction", "redis-unguarded/early-expiry", "redis-volatile/early-expiry"},
		},
		"Redlock": {
			"redlock,redlock-unguarded", "holder-killed,holder-cut,bad-replies,restart,minority-down,majority-down,empty-node,rolling-restart,early-expiry",
			[]string{"redlock-unguarded/empty-node", "redlock-unguarded/rolling-restart", "redlock-unguarded/early-expiry", "redlock/early-expiry"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			run := compare(t, "--stores="+want.stores, "--faults="+want.faults, "--no-controls")
			for _, at := range want.twoHolders {
				store, fault, _ := strings.Cut(at, "/")
				if c := cell(t, run, store, fault); c.Verdict != result.TwoHolders || c.Refused == 0 {
					t.Errorf("%s is %q, with %+v", at, c.Verdict, c.Counts)
				}
			}
			for _, s := range run.Stores {
				for _, c := range s.Cells {
					at := s.Name + "/" + c.Fault
					// A busy machine can pause any holder, which then needs its fence.
					held := c.Verdict == result.Held || c.Verdict == result.NeedsFence
					if !held && c.Verdict != result.NoSuchFault && !slices.Contains(want.twoHolders, at) {
						t.Errorf("%s is %q, with %+v", at, c.Verdict, c.Counts)
					}
				}
			}
			if name == "Redis" {
				wantReclaimed(t, cell(t, run, "redis-volatile", "flush"))
			}
		})
	}
}

// wantReclaimed checks that a cell's two trials ended as their scripts mean them to.
func wantReclaimed(t *testing.T, c result.Cell) {
	t.Helper()
	inReach, cutOff := c.Trials[0], c.Trials[1]
	if !inReach.Kept || cutOff.Kept {
		t.Errorf("the holder in reach kept its lease: %t; the one that was cut off: %t", inReach.Kept, cutOff.Kept)
	}
	if inReach.NoGrant < backend.DefaultQuarantine {
		t.Errorf("the trial ended after %v, before the quarantine did", inReach.NoGrant)
	}
}
