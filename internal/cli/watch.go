package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/jsonform"
)

func newWatch(s *store) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "watch NAME",
		Short: "Print a line for each change of holder, until interrupted",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
				for holders, err := range client.Observe(cmd.Context(), args[0]) {
					if err == nil {
						err = printHolders(cmd.OutOrStdout(), args[0], holders, asJSON)
					}
					if errors.Is(err, anylock.ErrUnavailable) {
						say("waiting for the store: %s", message(err))
					} else if err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each line as a JSON object")
	return cmd
}

type jsonHolder struct {
	Owner   string        `json:"owner"`
	Token   anylock.Token `json:"token"`
	Limit   int           `json:"limit"`
	Foreign bool          `json:"foreign"`
	Granted time.Time     `json:"granted,omitzero"`
}

func printHolders(out io.Writer, name string, holders []anylock.Entry, asJSON bool) error {
	rows, described := make([]jsonHolder, len(holders)), make([]string, len(holders))
	for i, e := range holders {
		rows[i] = jsonHolder{Owner: e.Owner, Token: e.Token, Limit: e.Limit, Foreign: e.Foreign, Granted: e.Granted.UTC()}
		described[i] = fmt.Sprintf("%s (%s, token %v)", word(e.Owner), modeOf(e), e.Token)
		if e.Foreign {
			described[i] = "another lock library"
		}
	}
	if asJSON {
		return printJSON(out, struct {
			Time time.Time `json:"time"`
			jsonform.Name
			Holders []jsonHolder `json:"holders"`
		}{time.Now().UTC(), jsonform.NameOf(name), rows})
	}
	state := "free"
	if len(holders) > 0 {
		state = "held by " + strings.Join(described, ", ")
	}
	_, err := fmt.Fprintln(out, time.Now().Format(time.RFC3339), word(name), "is", state)
	return err
}
