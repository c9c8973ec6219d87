package redisbackend

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// answer is one node's reply.
type answer struct {
	reply
	node int // its index
}

// tally counts the answers of a Redlock's nodes to one request. It does no I/O and reads no clock.
type tally struct {
	addrs   []string // of every node
	answers []answer
}

// minority is the most nodes that a majority can do without.
func (t *tally) minority() int { return (len(t.addrs) - 1) / 2 }

func (t *tally) majority() int { return len(t.addrs) - t.minority() }

func (t *tally) pending() int { return len(t.addrs) - len(t.answers) }

func (t *tally) heard(node int) bool {
	return slices.ContainsFunc(t.answers, func(a answer) bool { return a.node == node })
}

func (t *tally) countIf(matches func(*answer) bool) (n int) {
	for i := range t.answers {
		if matches(&t.answers[i]) {
			n++
		}
	}
	return n
}

// count returns how many nodes have answered with one of statuses.
func (t *tally) count(statuses ...status) int {
	return t.countIf(func(a *answer) bool { return slices.Contains(statuses, a.status) })
}

// with returns the answers whose status is s.
func (t *tally) with(s status) []answer {
	return slices.DeleteFunc(slices.Clone(t.answers), func(a answer) bool { return a.status != s })
}

// has reports whether a majority has answered with one of statuses.
func (t *tally) has(statuses ...status) bool { return t.count(statuses...) >= t.majority() }

// mayHave reports whether a majority can still answer with s.
func (t *tally) mayHave(s status) bool { return t.count(s)+t.pending() >= t.majority() }

// answered reports whether a majority has answered at all.
func (t *tally) answered() bool { return len(t.answers)-t.count(statusFailed) >= t.majority() }

// down reports whether too many nodes have failed for that.
func (t *tally) down() bool { return t.count(statusFailed) > t.minority() }

// failed reports whether too many nodes are out of service for a majority.
func (t *tally) failed() bool { return t.count(statusFailed, statusQuarantined) > t.minority() }

// blocked reports whether a majority names the same obstacle, so that no split vote is to blame.
func (t *tally) blocked() bool {
	return slices.ContainsFunc(t.answers, func(a answer) bool {
		return len(a.rows) > 0 && t.countIf(func(b *answer) bool { return slices.Equal(a.rows, b.rows) }) >= t.majority()
	})
}

// elect reads a majority of votes. If a majority agrees on a token and a permit, that is a
// grant. Otherwise a second round must confirm the highest token, and the permit that a
// majority gave or zero.
func (t *tally) elect() (token, permit int64, granted bool) {
	for _, vote := range t.with(statusHeld) {
		samePermit := func(a *answer) bool { return a.status == statusHeld && a.permit > 0 && a.permit == vote.permit }
		if t.countIf(func(a *answer) bool { return samePermit(a) && a.number == vote.number }) >= t.majority() {
			return vote.number, vote.permit, true
		}
		if t.countIf(samePermit) >= t.majority() {
			permit = vote.permit
		}
		token = max(token, vote.number)
	}
	return token, permit, false
}

// splitPermit returns a permit to propose, if a majority of votes has permits but not the same.
// It is that of the first node, so that rivals propose different ones.
func (t *tally) splitPermit() (permit int64) {
	numbered, first := 0, len(t.addrs)
	for _, vote := range t.answers {
		if vote.status != statusHeld || vote.permit == 0 {
			continue
		}
		if t.countIf(func(a *answer) bool { return a.status == statusHeld && a.permit == vote.permit }) >= t.majority() {
			return 0
		}
		numbered++
		if vote.node < first {
			first, permit = vote.node, vote.permit
		}
	}
	if numbered < t.majority() {
		return 0
	}
	return permit
}

// fits applies the admission rule to c and every holder that a majority of
// votes lists. Each claim that is counted has its own votes before it reads the
// others', so the last one of any set sees them all.
func (t *tally) fits(c backend.Claim) bool {
	votes := t.with(statusHeld)
	// Any majority will do, so leave out the nodes with the most votes astray.
	slices.SortFunc(votes, func(a, b answer) int { return cmp.Compare(len(a.rows), len(b.rows)) })
	votes = votes[:t.majority()]

	others, least := map[string]bool{}, int64(cmp.Or(c.Limit, math.MaxInt))
	for _, vote := range votes {
		for row := range slices.Chunk(vote.rows, 2) {
			capacity, _ := strconv.ParseInt(row[1], 10, 64)
			others[row[0]], least = true, min(least, capacity)
		}
	}
	return int64(len(others)) < least && together(votes)
}

// together reports whether all votes were cast within linger of each other.
func together(votes []answer) bool {
	first := slices.MinFunc(votes, func(a, b answer) int { return a.sent.Compare(b.sent) })
	last := slices.MaxFunc(votes, func(a, b answer) int { return a.received.Compare(b.received) })
	return last.received.Sub(first.sent) < linger
}

// recheck returns how long the waiter can sleep after this round.
func (t *tally) recheck(now time.Time) time.Duration {
	soonest := time.Hour
	for _, a := range t.answers {
		switch a.status {
		case statusWaiting:
			soonest = min(soonest, a.recheck)
		case statusHeld:
			// A rival with an earlier place is likely to be on its way only at first.
			age := now.Sub(time.UnixMicro(a.place))
			soonest = min(soonest, max(age/4, time.Millisecond), maxSplitPause)
		default:
		}
	}
	return soonest
}

// failure says why no majority answered with one of wanted. It is definite only
// if definite errors alone rule out a majority. Otherwise it wraps cause, if there is one.
func (t *tally) failure(cause error, wanted ...status) error {
	if t.answered() && t.count(statusQuarantined) > 0 {
		return t.quarantineError()
	}
	for _, kind := range []error{backend.ErrDenied, backend.ErrInvalid} {
		if t.countIf(func(a *answer) bool { return errors.Is(a.err, kind) }) > t.minority() {
			cause = kind
		}
	}
	summary := fmt.Sprintf("no majority of the %d nodes (%s)", len(t.addrs), t.causes(wanted...))
	if cause != nil {
		return fmt.Errorf("%w: %s", cause, summary)
	}
	return errors.New(summary)
}

// quarantineError tells of the node whose quarantine must end before there is a majority.
func (t *tally) quarantineError() error {
	out := t.with(statusQuarantined)
	slices.SortFunc(out, func(a, b answer) int { return cmp.Compare(a.recheck, b.recheck) })
	needed := len(out) + t.count(statusFailed) - t.minority()
	last := out[min(max(needed, 1), len(out))-1]
	err := last.quarantineError()
	err.Cause = fmt.Sprintf("no majority of the %d nodes may vote; at %s, %s", len(t.addrs), t.addrs[last.node], err.Cause)
	return err
}

// causes says what each node did that has not answered with one of wanted.
func (t *tally) causes(wanted ...status) string {
	var causes []string
	for _, a := range t.answers {
		switch {
		case a.err != nil:
			causes = append(causes, t.addrs[a.node]+": "+a.err.Error())
		case a.status == statusQuarantined:
			causes = append(causes, fmt.Sprintf("%s: it may have lost data, and is in quarantine for another %v", t.addrs[a.node], a.recheck))
		case !slices.Contains(wanted, a.status):
			causes = append(causes, fmt.Sprintf("%s: the claim is %s there", t.addrs[a.node], a.status))
		}
	}
	for node, addr := range t.addrs {
		if !t.heard(node) && !t.failed() {
			causes = append(causes, addr+": no answer")
		}
	}
	return strings.Join(causes, "; ")
}
