package result

import (
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/history"
)

// Verdict is a cell in a word or two.
type Verdict string

const (
	// Held means that the fault took effect and nothing went wrong.
	Held Verdict = "held"
	// NeedsFence means that no leases overlapped, but a holder acted on one that had ended.
	NeedsFence Verdict = "needs fence"
	// TwoHolders means that leases overlapped.
	TwoHolders Verdict = "two holders"
	// TokensFell means that a token came out of order, so a fence is of no use.
	TokensFell Verdict = "tokens fell"
	// Stuck means that the name never came free.
	Stuck Verdict = "stuck"
	// NotExercised means that some trial proves nothing, and none showed a violation.
	NotExercised Verdict = "not exercised"
	// NotRun means that the cell was left out.
	NotRun Verdict = "not run"
	// NoSuchFault means that the fault cannot happen to the deployment.
	NoSuchFault Verdict = "no such fault"
)

// margin is the time that a timeline shows around what matters.
const margin = 300 * time.Millisecond

// Record has the checker judge a trial's history. scriptErr says which step of the
// fault did not take effect, if any.
func (t *Trial) Record(h history.History, patience time.Duration, scriptErr error) {
	f := history.Check(h, patience)
	t.Counts, t.Grants, t.Span, t.NoGrant = f.Counts, f.Grants, f.Span, f.NoGrant
	switch {
	case scriptErr != nil:
		t.NotExercised = scriptErr.Error()
	case f.Before == 0:
		t.NotExercised = "no grant came before the fault"
	case f.After == 0 && f.Stuck == 0:
		t.NotExercised = "no grant came after the fault"
	}
	if len(f.Violations) == 0 {
		return
	}
	from, to := h.End, time.Duration(0)
	for _, fault := range h.Faults {
		from = min(from, fault.From)
	}
	for _, v := range f.Violations {
		from, to = min(from, v.From), max(to, v.To)
	}
	for _, w := range h.Writes {
		if w.Refused {
			to = max(to, w.At)
		}
	}
	from, to = max(from-margin, 0), min(to+margin, h.End)
	t.Timeline = &Timeline{From: from, History: h.Between(from, to), Violations: f.Violations}
}

// Judge sums up the cell's trials, and holds them against its promise.
func (c *Cell) Judge() {
	var grants int
	var span time.Duration
	for _, t := range c.Trials {
		// What went wrong counts even in a trial that did not go to plan.
		c.Counts = c.Plus(t.Counts)
		if t.NotExercised == "" {
			c.Exercised++
			grants, span, c.NoGrant = grants+t.Grants, span+t.Span, max(c.NoGrant, t.NoGrant)
		}
	}
	if span > 0 {
		c.GrantsPerSecond = float64(grants) / span.Seconds()
	}
	switch {
	case len(c.Trials) == 0:
		c.Verdict = NotRun
	case c.Stuck > 0:
		c.Verdict = Stuck
	case c.TokenOrder > 0 || c.LostFenced > 0:
		c.Verdict = TokensFell
	case c.Overlaps > 0:
		c.Verdict = TwoHolders
	case c.Exercised < len(c.Trials):
		c.Verdict = NotExercised
	case c.NotTold > 0 || c.LostPlain > 0:
		c.Verdict = NeedsFence
	default:
		c.Verdict = Held
	}

	// NeedsFence contradicts nothing: a busy machine can pause any holder.
	switch c.Verdict {
	case Stuck:
		c.Contradicts = true
	case TokensFell:
		c.Contradicts = c.Promise != guarantees.TokensFall
	case TwoHolders:
		c.Contradicts = c.Promise != guarantees.TokensFall && c.Promise != guarantees.TwoHolders
	}
}

// Outcome is the verdict, but for two holders that only force could bring about.
func (c Cell) Outcome() string {
	if c.Forced && c.Verdict == TwoHolders {
		return "forced"
	}
	return string(c.Verdict)
}

// Judge finds out whether every trial showed the control's flaw.
func (c *Control) Judge() {
	c.Cell.Judge()
	c.Cell.Contradicts = false // it promises nothing
	c.Caught = len(c.Cell.Trials) > 0 && !slices.ContainsFunc(c.Cell.Trials, func(t Trial) bool {
		return t.Timeline == nil || !slices.ContainsFunc(t.Timeline.Violations, func(v history.Violation) bool { return v.Kind == c.Sign })
	})
}

// Broken returns the faults that gave the store two holders or worse, forced ones aside.
func (s Store) Broken() (faults []string) {
	for _, c := range s.Cells {
		if !c.Forced && (c.Verdict == TwoHolders || c.Verdict == TokensFell || c.Verdict == Stuck) {
			faults = append(faults, c.Fault)
		}
	}
	return faults
}

// Problems are the reasons not to take a run as a success.
type Problems struct {
	// Wrong lists contradictions, and controls that got through.
	Wrong []string
	// Unavailable lists the deployments that did not run.
	Unavailable []string
	// Unproven lists the trials that were not exercised.
	Unproven []string
}

// Problems returns a sentence for each of the run's problems.
func (r Run) Problems() (p Problems) {
	for _, s := range r.Stores {
		if s.Unavailable != "" {
			p.Unavailable = append(p.Unavailable, s.Name+": "+s.Unavailable)
		}
		for _, c := range s.Cells {
			if c.Contradicts {
				p.Wrong = append(p.Wrong, fmt.Sprintf("%s/%s: %s, but docs/guarantees.md says %q", s.Name, c.Fault, c.Verdict, c.Promise))
			}
			for _, t := range c.Trials {
				if t.NotExercised != "" {
					p.Unproven = append(p.Unproven, fmt.Sprintf("%s/%s was not exercised: %s", s.Name, c.Fault, t.NotExercised))
				}
			}
		}
	}
	for _, c := range r.Controls {
		if c.Unavailable != "" {
			p.Unavailable = append(p.Unavailable, "control "+c.Name+": "+c.Unavailable)
		} else if !c.Caught {
			p.Wrong = append(p.Wrong, "control "+c.Name+" was not caught, so this run's zeros prove little")
		}
		for _, t := range c.Cell.Trials {
			if t.NotExercised != "" && c.Unavailable == "" {
				p.Unproven = append(p.Unproven, fmt.Sprintf("control %s was not exercised: %s", c.Name, t.NotExercised))
			}
		}
	}
	return p
}

// All returns the problems, the gravest first.
func (p Problems) All() []string { return slices.Concat(p.Wrong, p.Unavailable, p.Unproven) }
