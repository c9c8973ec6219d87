package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
)

// Style is a way to print a table.
type Style int

// The styles.
const (
	Plain Style = iota
	Markdown
)

// plainColumns is how many faults stand side by side in a terminal.
const plainColumns = 6

const legend = `held: no two leases overlapped and no update was lost.
needs fence: no overlap, but a holder acted on a lease that had ended.
two holders: leases overlapped; tokens still rose, so a fence works.
tokens fell: a token was not above an earlier one, so a fence may admit a stale holder or refuse new ones.
forced: two holders after a removal by force, which no clock jump can do to this store.
early-expiry stands in for a clock jump. (!) contradicts docs/guarantees.md. – does not apply there.`

// Text prints every cell's figures, the controls, the speeds and last the matrix.
func Text(w io.Writer, run result.Run, style Style) {
	cells := [][]string{slices.Concat([]string{"store", "fault", "result"}, figureNames)}
	for _, s := range run.Stores {
		for _, c := range s.Cells {
			if len(c.Trials) > 0 {
				cells = append(cells, slices.Concat([]string{s.Name, c.Fault, verdict(c)}, figures(c)))
			}
		}
	}
	table(w, cells, style)

	controls := [][]string{slices.Concat([]string{"control", "fault", "result"}, figureNames)}
	for _, c := range run.Controls {
		controls = append(controls, slices.Concat([]string{c.Name, c.Cell.Fault, caught(c)}, figures(c.Cell)))
	}
	table(w, controls, style)
	Speeds(w, run.Stores, style)
	matrix(w, run, style)
	fmt.Fprintf(w, "%s\n\n%s\n%s (%s; %v)\n", legend, conclusion(run), Printable(run.Command), Printable(run.Machine), run.Took.Round(time.Second))
}

func matrix(w io.Writer, run result.Run, style Style) {
	width := plainColumns
	if style == Markdown {
		width = len(run.Faults)
	}
	for first := 0; first < len(run.Faults); first += width {
		end := min(first+width, len(run.Faults))
		rows := [][]string{{"store"}}
		for _, f := range run.Faults[first:end] {
			rows[0] = append(rows[0], f.Name)
		}
		for _, s := range run.Stores {
			row := []string{s.Name}
			for _, c := range s.Cells[first:end] {
				row = append(row, verdict(c))
			}
			rows = append(rows, row)
		}
		table(w, rows, style)
	}
}

// Speeds prints the stores' speeds side by side.
func Speeds(w io.Writer, stores []result.Store, style Style) {
	rows := [][]string{append([]string{"store"}, speedNames...)}
	for _, s := range stores {
		rows = append(rows, append([]string{s.Name}, speeds(s.Speed)...))
	}
	table(w, rows, style)
}

// table prints rows, of which the first is the heading, unless that is all there is.
func table(w io.Writer, rows [][]string, style Style) {
	if len(rows) < 2 {
		return
	}
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for i, row := range rows {
		for j, text := range row {
			row[j] = Printable(text)
			if style == Markdown {
				row[j] = markdownEscaper.Replace(row[j])
			}
		}
		if style == Plain {
			fmt.Fprintln(aligned, strings.Join(row, "\t"))
			continue
		}
		fmt.Fprintln(aligned, "|", strings.Join(row, " | "), "|")
		if i == 0 {
			fmt.Fprintln(aligned, strings.Repeat("|---", len(row))+"|")
		}
	}
	fmt.Fprintln(aligned)
	_ = aligned.Flush() // as with Println
}

var markdownEscaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "`", "\\`", "*", `\*`)
