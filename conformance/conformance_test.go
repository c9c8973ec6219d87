package conformance

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
)

// failures runs the cases of a group, or all, on a toy with a fault, and in no
// real time.
func failures(t *testing.T, f fault, group string) (failed []string) {
	for _, c := range cases() {
		// Counting goroutines takes real time, and a thousand of them on a toy take long.
		if group != "" && c.group != group || slices.Contains(c.excusedBy, backend.OneProcess) ||
			slices.Contains([]string{"CloseEndsGoroutines", "ThousandGoroutines", "ListManyPages", "ManyLeasesFarAway", "Overload"}, c.name) {
			continue
		}
		synctest.Test(t, func(*testing.T) {
			store := newToy(f)
			s := &suite{
				Store: Store{URL: "toy://", Traces: store.traces, Forget: store.forget},
				open:  store.open,
				adapter: func(line backend.Backend) backend.Backend {
					return &toyAdapter{Backend: line, Adopter: line.(backend.Adopter), toy: store}
				},
				info: toyLine{store}.Info(),
			}
			if err := s.run(c); err != nil {
				failed = append(failed, c.group+"/"+c.name+": "+err.Error())
			}
			time.Sleep(time.Minute) // for requests that are still on their way
		})
	}
	return failed
}

func TestSoundStorePasses(t *testing.T) {
	if failed := failures(t, sound, ""); len(failed) > 0 {
		t.Fatal(strings.Join(failed, "\n"))
	}
}

func TestEachFreezeIsThawedOnce(t *testing.T) {
	for _, thawedByCase := range []bool{true, false} {
		frozen := 0
		s := &suite{Store: Store{Freeze: func() error { frozen++; return nil }, Thaw: func() error { frozen--; return nil }}}
		err := s.run(testCase{run: func(s *scene) {
			if thaw := s.freeze(); thawedByCase {
				thaw()
			}
		}})
		if err != nil || frozen != 0 {
			t.Errorf("freezes outnumber thaws by %d, with error %v", frozen, err)
		}
	}
}

func TestBrokenStoreFailsItsGroup(t *testing.T) {
	for group, faults := range map[string][]fault{
		"Exclusion":   {checkThenSet, oneTooMany, waiterSkipsOwnCheck, hintAsGrant},
		"ToldFirst":   {countsFromReply, expiresEarly},
		"OwnerOnly":   {noOwnerCheck, checkThenDelete, renewRevives, renewsEveryReader},
		"Fencing":     {tokenResetsWhenIdle, tokenOutsideGrant},
		"NoDeadlock":  {noExpiry, deadlinesChain, missesShortening},
		"Fair":        {barging, lostWakeUp, herd},
		"NothingLeft": {orphanAfterLostReply, lateAcquireLands, permanentCounters},
		"Prompt":      {ignoresContext},
		"RidesItOut":  {dropsClaimsOnFailure},
		"AnyName":     {foldsCase, trimsSpaces},
		"Recipes":     {markFalls, marksIgnorePrefix},
		"OnCall":      {prefixMatchesWildcard, ignoresParameters, nameless, replaceDropsClaim, replaceKeepsOldID, ageFromArrival},
		"HandOver":    {replaceDropsClaim, replaceKeepsOldID},
		"Forgetting":  {noQuarantine, shortQuarantine, noReclaim, reclaimDrawsToken, firstReclaimWins, reclaimsReleased, dropsOldWaiter, hidesItsLoss},
	} {
		for _, f := range faults {
			t.Run(group+"/"+string(f), func(t *testing.T) {
				failed := failures(t, f, group)
				if len(failed) == 0 {
					t.Fatal("every case of the group passed")
				}
				t.Log(strings.Join(failed, "\n"))
			})
		}
	}
}
