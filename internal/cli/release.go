package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// reclaimPoll is how often release looks for a token during a quarantine.
const reclaimPoll = 250 * time.Millisecond

// release is one anylock release.
type release struct {
	name    string
	byToken bool
	token   anylock.Token
	id      string
	force   bool
}

func newRelease(s *store) *cobra.Command {
	var r release
	var token string
	cmd := &cobra.Command{
		Use:   "release NAME (--token T | --id ID) [--force]",
		Short: "Take a claim from its holder",
		Long: `Take away the one claim that has this token or ID, as list shows them, so that a
successor cannot be hit. Exits 1 if there is no such claim.

The holder is told at its next renewal. The name passes on, and release returns,
when the holder has let go or its claim has run out.`,
		Args: oneArg,
		RunE: func(cmd *cobra.Command, args []string) error {
			r.name, r.byToken, r.id = args[0], cmd.Flags().Changed("token"), strings.ToLower(strings.TrimSpace(r.id))
			if r.byToken == cmd.Flags().Changed("id") {
				return errors.New("give either --token or --id; anylock list shows both")
			}
			if r.byToken {
				if err := r.token.UnmarshalText([]byte(token)); err != nil {
					return err
				}
			}
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
				err := r.do(cmd.Context(), client, cmd.OutOrStdout())
				if errors.Is(err, anylock.ErrLost) {
					return exit{code: exitNo, err: fmt.Errorf("%s has no such claim; nothing was released", word(r.name))}
				}
				return err
			}, anylock.WithLogger(slog.New(quarantineTeller{})))
		},
	}
	cmd.Flags().StringVar(&token, "token", "", "the holder's token `T`")
	cmd.Flags().StringVar(&r.id, "id", "", "the `ID` of the holder's or waiter's claim")
	cmd.Flags().BoolVar(&r.force, "force", false, "free the name at once, though a live holder then overlaps its successor")
	return cmd
}

// do returns ErrLost if there is no such claim.
func (r release) do(ctx context.Context, client *anylock.Client, out io.Writer) error {
	claim, err := r.find(ctx, client)
	if r.byToken && errors.Is(err, anylock.ErrLost) {
		claim, err = r.awaitReclaim(ctx, client)
	}
	if err != nil {
		return err
	}

	if r.force {
		err = client.ForceRelease(ctx, r.name, claim.ID)
	} else {
		announceRevoke(claim)
		err = client.Revoke(ctx, r.name, claim.ID)
	}
	if err == nil {
		fmt.Fprintf(out, "released claim %s of %s\n", word(claim.ID), word(r.name))
	}
	return err
}

// find returns ErrLost for a token that is not listed. An ID that is not listed is the
// library's to judge.
func (r release) find(ctx context.Context, client *anylock.Client) (anylock.Entry, error) {
	entries, err := client.Inspect(ctx, r.name)
	if err != nil {
		return anylock.Entry{}, err
	}
	if i := slices.IndexFunc(entries, r.selects); i >= 0 {
		return entries[i], nil
	}
	if r.byToken {
		return anylock.Entry{}, anylock.ErrLost
	}
	return anylock.Entry{ID: r.id}, nil
}

// awaitReclaim is find for as long as the store is in quarantine, when a live holder may
// have yet to put its claim back.
func (r release) awaitReclaim(ctx context.Context, client *anylock.Client) (anylock.Entry, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Revoking an ID that nobody has changes nothing, and gives ErrLost once there is no quarantine.
	ended := make(chan error, 1)
	go func() { ended <- client.Revoke(ctx, r.name, claimid.New()) }()
	for {
		select {
		case err := <-ended:
			if !errors.Is(err, anylock.ErrLost) {
				return anylock.Entry{}, err
			}
			return r.find(ctx, client)
		case <-time.After(reclaimPoll):
		}
		claim, err := r.find(ctx, client)
		if !errors.Is(err, anylock.ErrLost) {
			return claim, err
		}
	}
}

// selects also knows a claim by the ID that it had before it was revoked.
func (r release) selects(e anylock.Entry) bool {
	if r.byToken {
		return e.Token == r.token && r.token != 0
	}
	return claimid.Valid(r.id) && (e.ID == r.id || e.ID == claimid.Revoked(r.id))
}

func announceRevoke(claim anylock.Entry) {
	if !claim.Held {
		return
	}
	limit := "for at most its TTL"
	if !claim.Expires.IsZero() {
		limit = "for at most " + span(time.Now(), claim.Expires)
	}
	say("waiting for %s to let go of %s, %s; if it is dead, --force frees the name at once", word(claim.Owner), word(claim.Name), limit)
}

// quarantineTeller is a log handler that says why Revoke waits, and drops all else.
type quarantineTeller struct{}

func (quarantineTeller) Enabled(context.Context, slog.Level) bool { return true }
func (t quarantineTeller) WithAttrs([]slog.Attr) slog.Handler     { return t }
func (t quarantineTeller) WithGroup(string) slog.Handler          { return t }

func (quarantineTeller) Handle(_ context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if q, ok := attr.Value.Any().(*backend.QuarantineError); ok {
			say("waiting for the store: %v", q)
		}
	}
	return nil
}
