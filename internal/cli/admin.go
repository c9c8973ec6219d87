package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/sqlbackend/mysql"
	"github.com/anylock/anylock/sqlbackend/postgres"
	"github.com/anylock/anylock/sqlbackend/sqlite"
)

// oneArg is cobra.ExactArgs(1) with an error that shows what is wanted.
func oneArg(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("usage: anylock %s", cmd.Use)
	}
	return nil
}

func newRelease(s *store) *cobra.Command {
	var id, tokenText string
	cmd := &cobra.Command{
		Use:   "release NAME (--token T | --id ID)",
		Short: "Free one claim by force",
		Long: `Free the one claim that has this token or ID, as list shows them, so that a
successor cannot be hit. Exits 1 if there is no such claim.

A holder that is alive goes on until its next renewal, beside its successor.`,
		Args: oneArg,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, byToken := args[0], cmd.Flags().Changed("token")
			var token anylock.Token
			if byToken == cmd.Flags().Changed("id") {
				return errors.New("give either --token or --id; anylock list shows both")
			} else if byToken {
				if err := token.UnmarshalText([]byte(tokenText)); err != nil {
					return err
				}
			}
			gone := exit{code: exitNo, err: fmt.Errorf("%s has no such claim; nothing was released", word(name))}
			return s.with(cmd.Context(), func(client *anylock.Client) error {
				if byToken {
					entries, err := client.Inspect(cmd.Context(), name)
					if err != nil {
						return err
					}
					i := slices.IndexFunc(entries, func(e anylock.Entry) bool { return e.Token == token && token != 0 })
					if i < 0 {
						return gone
					}
					id = entries[i].ID
				}
				if err := client.ForceRelease(cmd.Context(), name, id); errors.Is(err, anylock.ErrLost) {
					return gone
				} else if err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "released claim %s of %s\n", word(strings.TrimSpace(id)), word(name))
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&tokenText, "token", "", "the holder's token `T`")
	cmd.Flags().StringVar(&id, "id", "", "the `ID` of the holder's or waiter's claim")
	return cmd
}

func newCheck(s *store) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Try the store, and report what would make it unsafe",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.with(cmd.Context(), func(client *anylock.Client) error {
				warnings, err := client.Check(cmd.Context())
				if err != nil {
					return err
				}
				out := cmd.OutOrStdout()
				fmt.Fprintln(out, "ok: locked, renewed and unlocked")
				unsafe := false
				for _, w := range warnings {
					format := "note: %s\n    next: %s\n"
					if !w.Note {
						format, unsafe = "warning: %s\n    fix: %s\n", true
					}
					fmt.Fprintf(out, format, escapeControls(w.Problem), escapeControls(w.Fix))
				}
				if strict && unsafe {
					return exit{code: exitNo}
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "exit 1 if there is a warning")
	return cmd
}

func newForget(s *store) *cobra.Command {
	return &cobra.Command{
		Use:   "forget NAME",
		Short: "Forget which ticks of a job have run",
		Args:  oneArg,
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.with(cmd.Context(), func(client *anylock.Client) error { return client.Forget(cmd.Context(), args[0]) })
		},
	}
}

func newSchema() *cobra.Command {
	schemas := map[string]string{
		"postgres": postgres.Schema(), "postgresql": postgres.Schema(),
		"mysql": mysql.Schema(), "mariadb": mysql.Schema(),
		"sqlite": sqlite.Schema(),
	}
	return &cobra.Command{
		Use:       "schema (postgres | mysql | sqlite)",
		Short:     "Print the SQL that makes the tables, for a role that may not",
		Args:      oneArg,
		ValidArgs: []string{"postgres", "mysql", "sqlite"},
		RunE: func(cmd *cobra.Command, args []string) error {
			schema, ok := schemas[strings.ToLower(strings.TrimSpace(args[0]))]
			if !ok {
				return fmt.Errorf("unknown engine %q; the known ones are postgres, mysql and sqlite", args[0])
			}
			_, err := fmt.Fprint(cmd.OutOrStdout(), schema)
			return err
		},
	}
}
