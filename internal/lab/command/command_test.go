package command

import (
	"errors"
	"testing"

	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/lab/trial"
)

func TestListsAsPeopleTypeThem(t *testing.T) {
	for _, lists := range [][]string{{"redis-volatile,zookeeper"}, {" ZK, Redis_Volatile,\n"}, {"zookeeper redis-volatile"}, {"zk", "redis-volatile", "zk"}} {
		got, err := choose("store", lists, trial.Stores, storeName)
		if list := names(got, storeName, ","); err != nil || list != "redis-volatile,zookeeper" {
			t.Errorf("%q gives %q, %v", lists, list, err)
		}
	}
}

func TestTheGravestProblemSetsTheExitCode(t *testing.T) {
	unproven := result.Store{Cells: []result.Cell{{Trials: []result.Trial{{NotExercised: "missed"}}}}}
	missing := result.Store{Unavailable: "not installed"}
	wrong := result.Store{Cells: []result.Cell{{Contradicts: true}}}
	for want, run := range map[int]result.Run{
		0:                {Stores: []result.Store{{}}},
		exitNotExercised: {Stores: []result.Store{unproven}},
		exitUnavailable:  {Stores: []result.Store{unproven, missing}},
		exitWrong:        {Stores: []result.Store{unproven, missing, wrong}},
	} {
		err := new(outputs).deliver(run)
		if got, _ := errors.AsType[exit](err); got.code != want || (err == nil) != (want == 0) {
			t.Errorf("got %v, want exit status %d", err, want)
		}
	}
}
