package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/result"
)

// episode is a trial with a violation.
type episode struct {
	result.Trial
	// Cell is "store/fault", or "control/name".
	Cell, Title string
	// Verdict is the cell's. First marks the episode that the cell links to.
	Verdict        result.Cell
	First, Control bool
}

func episodes(run result.Run) (all []episode) {
	add := func(cell, title string, c result.Cell, control bool) {
		first := true
		for _, t := range c.Trials {
			if t.Timeline != nil {
				all, first = append(all, episode{t, cell, title, c, first, control}), false
			}
		}
	}
	for i, f := range run.Faults {
		for _, s := range run.Stores {
			add(s.Name+"/"+f.Name, s.Title+" · "+f.Title, s.Cells[i], false)
		}
	}
	for _, c := range run.Controls {
		add("control/"+c.Name, c.Title, c.Cell, true)
	}
	return all
}

func gravestFirst(violations []history.Violation) []history.Violation {
	order := []history.Kind{history.Stuck, history.TokenOrder, history.Overlap, history.NotTold}
	return slices.SortedStableFunc(slices.Values(violations), func(a, b history.Violation) int {
		return cmp.Compare(slices.Index(order, a.Kind), slices.Index(order, b.Kind))
	})
}

// Account says in words what the timeline shows: the first violation of each kind.
func (e episode) Account() (sentences []string) {
	sameKind := func(a, b history.Violation) bool { return a.Kind == b.Kind }
	for _, v := range slices.CompactFunc(gravestFirst(e.Timeline.Violations), sameKind) {
		switch {
		case v.Kind == history.NotTold && e.Overlaps > 0: // an overlap says as much
		case v.Kind == history.Overlap && e.Overlaps > 1:
			sentences = append(sentences, fmt.Sprintf("%s In all, %d grants came during another lease.", describe(v), e.Overlaps))
		default:
			sentences = append(sentences, describe(v))
		}
	}
	if i := slices.IndexFunc(e.Timeline.Writes, func(w history.Write) bool { return w.Refused }); i >= 0 {
		w := e.Timeline.Writes[i]
		sentences = append(sentences, fmt.Sprintf("The fence refused %s's write with token %v.", history.WorkerName(w.Worker), w.Token))
	}
	if e.LostPlain+e.LostFenced > 0 {
		sentences = append(sentences, fmt.Sprintf("Updates lost: %d without the fence, %d with it.", e.LostPlain, e.LostFenced))
	}
	return sentences
}

func describe(v history.Violation) string {
	first, second, long := history.WorkerName(v.First.Worker), history.WorkerName(v.Second.Worker), span(v.To-v.From)
	switch v.Kind {
	case history.Overlap:
		return fmt.Sprintf("%s and %s both held the name for %s.", first, second, long)
	case history.NotTold:
		return fmt.Sprintf("%s's lease had ended, but it was still at work %s after the name went to %s.", first, long, second)
	case history.TokenOrder:
		return fmt.Sprintf("%s had token %v, and %s, whose grant came later, had %v.", first, v.First.Token, second, v.Second.Token)
	default:
		return fmt.Sprintf("The name was still busy %s after the last lease had ended.", long)
	}
}
