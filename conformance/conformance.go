// Package conformance tests that an adapter keeps anylock's promises. The same
// cases run on every store, in a group for each promise:
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, func(t *testing.T) conformance.Store {
//			return conformance.Store{URL: startServer(t), Traces: listKeys}
//		})
//	}
//
// Faults are part of it. Each client reaches the store through a proxy that cuts,
// holds back and reorders traffic; the server is frozen and restarted; a holder's
// process is killed. Select cases as usual: -run 'TestConformance/Fair/'.
//
// With a duration such as 10m in the variable ANYLOCK_SOAK, the suite ends with
// the group Soak, which works the store for that long under random faults.
package conformance

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

// Store is a running store for the suite to use and break.
type Store struct {
	// URL opens the store. Its adapter must be registered, and must connect through
	// [backend.URL.Dial]; if it has no connections, the suite's faults hit its calls.
	URL string
	// Traces returns every key, row or node that the store has for a namespace,
	// read with the store's own client. It may leave out the namespace's root, but
	// not what has expired and is still stored.
	Traces func(ctx context.Context, namespace string) ([]string, error)
	// Freeze stops every server where it stands, and Thaw lets them go on. Restart
	// kills them and starts them again with their data. A store with no server
	// leaves these nil, and the suite stalls or cuts every client's link instead.
	Freeze, Thaw func() error
	Restart      func(ctx context.Context) error
	// Forget makes the store lose every claim and mark, in a way that its quarantine
	// is meant to cover. It is for a [backend.Quarantiner], and must take under a second.
	Forget func(ctx context.Context) error
}

// Run runs the suite on the store that start returns. It takes about a minute.
//
// Call it from a test that does not run in parallel with others, and start
// servers only in start: the suite runs that test again in a child process, to
// have a holder that it can kill.
func Run(t *testing.T, start func(t *testing.T) Store) {
	t.Helper()
	holdIfChild(t)
	s, err := newSuite(t.Name(), start(t))
	if err != nil {
		t.Fatal(err)
	}
	run := func(c testCase) {
		t.Run(c.group+"/"+c.name, func(t *testing.T) {
			for _, caveat := range c.excusedBy {
				if slices.Contains(s.info.Caveats, caveat) {
					t.Skipf("the backend declares the caveat %s", caveat)
				}
			}
			if lack := s.lacks(c); lack != "" {
				t.Skip(lack)
			}
			if err := s.run(c); err != nil {
				t.Error(err)
			}
		})
	}

	// Most cases spend their time waiting, so many run at once, whatever -parallel says.
	var running sync.WaitGroup
	slots := make(chan struct{}, 12)
	for _, c := range cases() {
		if !c.alone && !c.needs.has(needsForget) {
			slots <- struct{}{}
			running.Go(func() {
				defer func() { <-slots }()
				run(c)
			})
		}
	}
	running.Wait()
	for _, c := range cases() {
		if c.alone {
			run(c)
		}
	}
	if s.info.Quarantine > 0 {
		s.shareLoss(slices.DeleteFunc(cases(), func(c testCase) bool { return !c.needs.has(needsForget) }), run)
	}
	if setting := strings.TrimSpace(os.Getenv(soakFor)); setting != "" {
		d, err := time.ParseDuration(setting)
		if err != nil {
			t.Fatalf("%s: %v", soakFor, err)
		}
		run(soakCase(d, t.Logf))
	}
}

type testCase struct {
	group, name string
	run         func(*scene)
	// alone is for a case that breaks the server, loads it, or counts goroutines.
	alone     bool
	excusedBy caveats
	needs     need
	// extra is how much longer than the watchdog allows the case may take.
	extra time.Duration
}

type caveats = []backend.Caveat

var minHoldEnds = caveats{backend.MinHoldEndsWithClient}

// need is a set of optional things that a case cannot do without.
type need int

const (
	needsReplacer need = 1 << iota
	needsAdopter
	needsMarkLister
	needsForget
)

func (n need) has(one need) bool { return n&one != 0 }

// lacks says why a case cannot run, if it cannot.
func (s *suite) lacks(c testCase) string {
	switch {
	case c.needs.has(needsReplacer) && !s.replaces:
		return "the backend is not a backend.Replacer"
	case c.needs.has(needsAdopter) && !s.adopts:
		return "the backend is not a backend.Adopter"
	case c.needs.has(needsMarkLister) && !s.listsMarks:
		return "the backend is not a backend.MarkLister"
	case c.needs.has(needsForget) && s.Forget == nil:
		return "the Store has no Forget"
	}
	return ""
}

// cases starts with the groups that wait longest.
func cases() []testCase {
	return slices.Concat(
		group("NothingLeft", nothingLeft),
		group("RidesItOut", ridesItOut),
		group("Bends", bends),
		group("Fencing", fencing),
		group("Prompt", prompt),
		group("NoDeadlock", noDeadlock),
		group("ToldFirst", slices.Concat(toldFirst, paused)),
		group("OwnerOnly", ownerOnly),
		group("Fair", fair),
		group("Recipes", slices.Concat(recipes, moving)),
		group("HandOver", handOver),
		group("Fleet", fleet),
		group("OnCall", slices.Concat(onCall, revoking)),
		group("Exclusion", exclusion),
		group("AnyName", anyName),
		group("Forgetting", forgetting),
	)
}

func group(name string, members []testCase) []testCase {
	members = slices.Clone(members)
	for i := range members {
		members[i].group = name
	}
	return members
}

// suite is what the cases share.
type suite struct {
	Store
	test      string // the name of the test that called Run
	open      func(*backend.URL) (backend.Backend, error)
	info      backend.Info
	networked bool
	// The optional interfaces that the backend has.
	replaces, adopts, listsMarks bool
	// adapter is what stands on the host's side of a link that is not a network.
	// The suite's own test puts mistakes there.
	adapter func(backend.Backend) backend.Backend
}

func newSuite(test string, store Store) (*suite, error) {
	if store.Traces == nil || (store.Freeze == nil) != (store.Thaw == nil) {
		return nil, errors.New("conformance: a Store needs Traces, and Freeze and Thaw together")
	}
	s := &suite{Store: store, test: test, open: backend.Open, adapter: func(b backend.Backend) backend.Backend { return b }}
	if err := s.run(testCase{run: s.meet}); err != nil {
		return nil, err
	}
	if store.Freeze != nil && !s.networked {
		return nil, errors.New("conformance: the store has a server, but its adapter did not connect through URL.Dial")
	}
	return s, nil
}
