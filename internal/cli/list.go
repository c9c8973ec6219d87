package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/claimid"
)

func newList(s *store) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "Show holders and waiters, in order",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
				var entries []anylock.Entry
				for e, err := range client.List(cmd.Context(), strings.Join(args, "")) {
					if err != nil {
						return err
					}
					entries = append(entries, e)
				}
				slices.SortStableFunc(entries, func(a, b anylock.Entry) int { return strings.Compare(a.Name, b.Name) })
				if asJSON {
					return printJSON(cmd.OutOrStdout(), entries)
				}
				return printTable(cmd.OutOrStdout(), entries)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func printTable(out io.Writer, entries []anylock.Entry) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tMODE\tOWNER\tTOKEN\tAGE\tLEFT\tID")
	now := time.Now()
	for _, e := range entries {
		state, owner, token, id := "waiting", "-", "-", "-"
		switch {
		case claimid.IsRevoked(e.ID):
			state = "revoked"
		case e.Held:
			state = "held"
		}
		if e.Owner != "" {
			owner = word(e.Owner)
		}
		if e.Token != 0 {
			token = e.Token.String()
		}
		if e.ID != "" {
			id = word(e.ID)
		}
		fmt.Fprintln(table, strings.Join([]string{word(e.Name), state, modeOf(e), owner, token, span(e.Since, now), span(now, e.Expires), id}, "\t"))
	}
	return table.Flush()
}

type jsonEntry struct {
	Name string `json:"name"`
	// NameBytes is the exact name, when a JSON string cannot hold it.
	NameBytes []byte        `json:"name_base64,omitempty"`
	ID        string        `json:"id"`
	Owner     string        `json:"owner"`
	Token     anylock.Token `json:"token"`
	Held      bool          `json:"held"`
	Revoked   bool          `json:"revoked"`
	Limit     int           `json:"limit"`
	Foreign   bool          `json:"foreign"`
	Since     time.Time     `json:"since,omitzero"`
	Expires   time.Time     `json:"expires,omitzero"`
}

func printJSON(out io.Writer, entries []anylock.Entry) error {
	rows := make([]jsonEntry, len(entries))
	for i, e := range entries {
		rows[i] = jsonEntry{
			Name: e.Name, ID: e.ID, Owner: e.Owner, Token: e.Token, Held: e.Held, Limit: e.Limit,
			Revoked: claimid.IsRevoked(e.ID), Foreign: e.Foreign, Since: e.Since.UTC(), Expires: e.Expires.UTC(),
		}
		if !utf8.ValidString(e.Name) {
			rows[i].NameBytes = []byte(e.Name)
		}
	}
	text, err := json.Marshal(rows)
	if err == nil {
		_, err = fmt.Fprintln(out, escapeControls(string(text)))
	}
	return err
}
