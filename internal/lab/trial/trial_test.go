package trial

import (
	"slices"
	"testing"

	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/result"
)

func TestEveryCellHasAGuarantee(t *testing.T) {
	for _, s := range Stores {
		for _, f := range Faults {
			if promise, _ := f.Promise(s); len(f.Plans(s, 0, 1)) > 0 && (promise == "" || promise == guarantees.Impossible) {
				t.Errorf("%s/%s can be run, but the guarantees say %q", s.Name, f.Name, promise)
			}
		}
	}
}

func TestASeedRepeatsASchedule(t *testing.T) {
	schedules := func(seed uint32) (all []result.Schedule) {
		for _, p := range holderPaused.Plans(Stores[0], seed, 3) {
			all = append(all, p.Trial().Schedule)
		}
		return all
	}
	if one := schedules(1); !slices.Equal(one, schedules(1)) || slices.Equal(one, schedules(2)) || one[0] == one[1] {
		t.Errorf("seed 1 gives %v and then %v, and seed 2 gives %v", one, schedules(1), schedules(2))
	}
}
