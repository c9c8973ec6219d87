package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// answer is one node's reply.
type answer struct {
	reply
	from *voter
}

// poll is one request to every node. One goroutine uses it at a time.
type poll struct {
	*electorate
	answers []answer
	inbox   chan answer
	// ctx carries the requests. It outlives a caller that has its majority, but not
	// one that gave up: its retry would queue behind requests that nobody awaits.
	ctx     context.Context
	abandon context.CancelFunc
}

func (e *electorate) poll(req *request) *poll {
	p := e.newPoll()
	for _, v := range e.voters {
		e.ask(p.ctx, v, req, p.deliver)
	}
	return p
}

// newPoll returns a poll to which the caller must deliver an answer of each node.
func (e *electorate) newPoll() *poll {
	p := &poll{electorate: e, answers: make([]answer, 0, len(e.voters)), inbox: make(chan answer, len(e.voters))}
	p.ctx, p.abandon = context.WithCancel(context.Background())
	return p
}

func (p *poll) deliver(a answer) { p.inbox <- a }

func (p *poll) pending() int { return len(p.voters) - len(p.answers) }

// count returns how many nodes have answered with one of statuses. An error has the empty one.
func (p *poll) count(statuses ...status) (n int) {
	for i := range p.answers {
		if slices.Contains(statuses, p.answers[i].status) {
			n++
		}
	}
	return n
}

// has reports whether a majority has answered with one of statuses.
func (p *poll) has(statuses ...status) bool { return p.count(statuses...) >= p.majority() }

// answered reports whether a majority has answered at all.
func (p *poll) answered() bool { return len(p.answers)-p.count("") >= p.majority() }

// down reports whether too many nodes have failed for that.
func (p *poll) down() bool { return p.count("") > p.minority }

// failed reports whether too many nodes are out of service for a majority.
func (p *poll) failed() bool { return p.count("", statusQuarantined) > p.minority }

// await takes answers until decided, until all have come, or until ctx ends.
func (p *poll) await(ctx context.Context, decided func() bool) {
	for p.pending() > 0 && !decided() {
		select {
		case a := <-p.inbox:
			p.answers = append(p.answers, a)
		case <-ctx.Done():
			p.abandon()
			return
		}
	}
}

// awaitLive is await, but once a majority has answered it does not wait for
// nodes that have fallen silent.
func (p *poll) awaitLive(ctx context.Context, decided func() bool) {
	p.await(ctx, func() bool { return decided() || len(p.answers)-p.count("", statusQuarantined) >= p.majority() })
	if p.pending() == 0 || decided() {
		return
	}
	left := func() (longest time.Duration) {
		for _, v := range p.voters {
			if !p.heard(v) {
				longest = max(longest, patience-v.silence())
			}
		}
		return longest
	}
	for ctx.Err() == nil && !decided() && (len(p.inbox) > 0 || left() > 0) {
		select {
		case a := <-p.inbox:
			p.answers = append(p.answers, a)
		case <-time.After(left()):
		case <-ctx.Done():
		}
	}
}

func (p *poll) heard(v *voter) bool {
	return slices.ContainsFunc(p.answers, func(a answer) bool { return a.from == v })
}

// follow sends req to each node whose answer, already come or still to come,
// needs it. It ends the caller's use of p.
func (p *poll) follow(req *request, needs func(answer) bool) {
	mend := func(a answer) {
		if needs(a) {
			p.ask(p.ctx, a.from, req, func(answer) {})
		}
	}
	for _, a := range p.answers {
		mend(a)
	}
	if pending := p.pending(); pending > 0 {
		p.spawn(func() {
			for range pending {
				mend(<-p.inbox)
			}
		})
	}
}

// failure says why no majority answered with one of wanted. It is definite only
// if definite errors alone rule out a majority.
func (p *poll) failure(ctx context.Context, wanted ...status) error {
	if err := p.twins(); err != nil {
		return err
	}
	if p.answered() && p.count(statusQuarantined) > 0 {
		return p.quarantineError()
	}
	cause := ctx.Err()
	for _, kind := range []error{backend.ErrDenied, backend.ErrInvalid} {
		n := 0
		for _, a := range p.answers {
			if errors.Is(a.err, kind) {
				n++
			}
		}
		if n > p.minority {
			cause = kind
		}
	}
	summary := fmt.Sprintf("no majority of the %d nodes (%s)", len(p.voters), p.causes(wanted...))
	if cause != nil {
		return fmt.Errorf("%w: %s", cause, summary)
	}
	return errors.New(summary)
}

// quarantineError tells of the node whose quarantine must end before there is a majority.
func (p *poll) quarantineError() error {
	out := slices.DeleteFunc(slices.Clone(p.answers), func(a answer) bool { return a.status != statusQuarantined })
	slices.SortFunc(out, func(a, b answer) int { return cmp.Compare(a.recheck, b.recheck) })
	needed := len(out) + p.count("") - p.minority
	last := out[min(max(needed, 1), len(out))-1]
	err := last.quarantineError()
	err.Cause = fmt.Sprintf("no majority of the %d nodes may vote; at %s, %s", len(p.voters), last.from.addr, err.Cause)
	return err
}

// causes says what each node did that has not answered with one of wanted.
func (p *poll) causes(wanted ...status) string {
	var causes []string
	for _, a := range p.answers {
		switch {
		case a.err != nil:
			causes = append(causes, a.from.addr+": "+a.err.Error())
		case a.status == statusQuarantined:
			causes = append(causes, fmt.Sprintf("%s: it may have lost data, and is in quarantine for another %v", a.from.addr, a.recheck))
		case !slices.Contains(wanted, a.status):
			causes = append(causes, fmt.Sprintf("%s: the claim is %s there", a.from.addr, a.status))
		}
	}
	for _, v := range p.voters {
		if !p.heard(v) && !p.failed() {
			causes = append(causes, v.addr+": no answer")
		}
	}
	return strings.Join(causes, "; ")
}
