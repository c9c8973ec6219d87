package cli

import (
	"context"
	"io"
	"iter"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
)

// list is one anylock list.
type list struct {
	prefix                  string
	asJSON, marks, watching bool
	out                     io.Writer
}

// listing is what the store had at one reading.
type listing interface {
	// writeTable writes a heading and rows, with tabs between the columns.
	writeTable(table io.Writer)
	jsonRows() any
	// state is the same for two listings that differ only by time and renewals.
	state() string
}

func newList(s *store) *cobra.Command {
	var l list
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "Show holders and waiters, in order, or each job's latest tick",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l.prefix, l.out = strings.Join(args, ""), cmd.OutOrStdout()
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
				if l.watching {
					return l.watch(cmd.Context(), client)
				}
				current, err := l.read(cmd.Context(), client)
				if err != nil {
					return err
				}
				if current.state() == "" && strings.Contains(l.prefix, "://") {
					say("no name starts with that text; to list another store, give its URL with --url")
				}
				return l.print(current)
			})
		},
	}
	cmd.Flags().BoolVar(&l.asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVar(&l.marks, "marks", false, "show the latest tick of each scheduled job, in place of the claims")
	cmd.Flags().BoolVar(&l.watching, "watch", false, "print again whenever something has changed, until interrupted")
	return cmd
}

func (l *list) read(ctx context.Context, client *anylock.Client) (listing, error) {
	if l.marks {
		return readMarks(ctx, client, l.prefix)
	}
	return readClaims(ctx, client, l.prefix)
}

func (l *list) print(current listing) error {
	if !l.asJSON {
		table := tabwriter.NewWriter(l.out, 0, 0, 2, ' ', 0)
		current.writeTable(table)
		return table.Flush()
	}
	return printJSON(l.out, current.jsonRows())
}

func collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
