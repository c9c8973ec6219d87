package cli

import (
	"context"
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

func newCheck(s *store) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Try the store, and report what would make it unsafe",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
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
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error { return forget(cmd.Context(), client, args[0]) })
		},
	}
}

// forget says so if there was nothing to forget, since the name may be mistyped.
func forget(ctx context.Context, client *anylock.Client, name string) error {
	marks, listErr := collect(client.Marks(ctx, name))
	err := client.Forget(ctx, name)
	if err == nil && listErr == nil && !slices.ContainsFunc(marks, func(m anylock.Mark) bool { return m.Name == name }) {
		say("%s had no mark; anylock list --marks shows the jobs that have run", word(name))
	}
	return err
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
