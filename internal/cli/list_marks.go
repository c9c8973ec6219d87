package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/jsonform"
)

// markList is the latest tick of each job, by name.
type markList []anylock.Mark

func readMarks(ctx context.Context, client *anylock.Client, prefix string) (listing, error) {
	marks, err := collect(client.Marks(ctx, prefix))
	slices.SortFunc(marks, func(a, b anylock.Mark) int { return strings.Compare(a.Name, b.Name) })
	return markList(marks), err
}

func (marks markList) state() string {
	var b strings.Builder
	for _, m := range marks {
		fmt.Fprintf(&b, "%q %d\n", m.Name, m.Tick.UnixMilli())
	}
	return b.String()
}

func (marks markList) writeTable(table io.Writer) {
	fmt.Fprintln(table, "NAME\tTICK\tAGE")
	now := time.Now()
	for _, m := range marks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", word(m.Name), m.Tick.Local().Format(time.RFC3339Nano), span(m.Tick, now))
	}
}

type jsonMark struct {
	jsonform.Name
	Tick time.Time `json:"tick"`
}

func (marks markList) jsonRows() any {
	rows := make([]jsonMark, len(marks))
	for i, m := range marks {
		rows[i] = jsonMark{Name: jsonform.NameOf(m.Name), Tick: m.Tick.UTC()}
	}
	return rows
}
