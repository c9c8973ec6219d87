package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// Warning is something that makes a store unsafe for locks.
type Warning struct {
	Problem string // what is set, and what it can cost
	Fix     string // what to change
	// Note marks the one that is no fault: the stage of a move that goes to plan, with
	// the next step as its Fix.
	Note bool
}

// Check locks, renews and unlocks a name of its own, and then reports what would
// make the store unsafe. It never raises the epoch mark. A client of two stores
// also carries marks and minimum holds over, and its last warning says which stage
// the move is in and what comes next.
func (c *Client) Check(ctx context.Context) (warnings []Warning, err error) {
	if o := c.options(nil); o.err != nil {
		return nil, c.wrapError("check", "", o.err)
	}
	err = c.call(ctx, func(ctx context.Context) (err error) {
		warnings, err = c.store.check(ctx, c.defaults)
		return err
	})
	if d, moving := c.store.(*dualStore); moving && err == nil {
		err = d.carry(ctx, carryLimit, everyClaim)
	}
	return warnings, c.wrapError("check", "", err)
}

// probe takes a name through its life, and calls held while it holds.
func (s *singleStore) probe(ctx context.Context, name string, o options, held func() error) error {
	c := s.newUncheckedClaim(backend.Claim{
		Key: backend.Key{Name: name}, ID: claimid.New(), Owner: o.owner, Limit: backend.Exclusive, TTL: o.ttl, Try: true,
	})
	_, err := c.acquire(ctx)
	if err == nil {
		_, err = c.renew(ctx, o.ttl)
	}
	if err == nil && held != nil {
		err = held()
	}
	wasLive, releaseErr := c.release(ctx)
	if err == nil && releaseErr == nil && !wasLive {
		err = errRemoved
	}
	return cmp.Or(err, releaseErr)
}

func probeName() string { return "anylock-check-" + claimid.New() }

// check probes the store and returns its warnings.
func (s *singleStore) check(ctx context.Context, o options) ([]Warning, error) {
	warnings, err := s.warnings(ctx, s.probe(ctx, probeName(), o, nil))
	if err != nil {
		return nil, err
	}
	mark, moved, err := s.namespaceMarks(ctx, 0)
	if s.leftBehind(moved) {
		warnings = append(warnings, Warning{
			Problem: fmt.Sprintf("namespace %q has moved to another store, with epoch=%d, so this one refuses its locks", s.namespace, moved),
			Fix:     "use the other store's URL",
		})
	}
	if mark > s.epoch {
		warnings = append(warnings, Warning{
			Problem: fmt.Sprintf("namespace %q has moved on to epoch %d, so it refuses this client's epoch %d", s.namespace, mark, s.epoch),
			Fix:     fmt.Sprintf("add epoch=%d to the URL", mark),
		})
	}
	return warnings, err
}

// warnings returns the backend's warnings. If the probe failed, they go into its
// error, since they may be the reason.
func (s *singleStore) warnings(ctx context.Context, probeErr error) ([]Warning, error) {
	found, err := s.backend.Check(ctx)
	var warnings []Warning
	for _, w := range found {
		warnings = append(warnings, Warning{Problem: w.Problem, Fix: w.Fix})
		if probeErr != nil && !errors.Is(probeErr, ErrDenied) {
			probeErr = fmt.Errorf("%w; %s (%s)", probeErr, w.Problem, w.Fix)
		}
	}
	return warnings, cmp.Or(probeErr, err)
}
