package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/jsonform"
)

// acquire is one anylock acquire.
type acquire struct {
	request
	maxHold duration
	asJSON  bool
	out     io.Writer
}

func newAcquire(s *store) *cobra.Command {
	var a acquire
	var f lockFlags
	cmd := &cobra.Command{
		Use:   "acquire [flags] NAME",
		Short: "Take a lock, and print a handle with which later commands can renew or free it",
		Long: `Take the lock NAME, print its handle and exit. Nobody renews the lock, so it lasts for --ttl,
or until anylock unlock. Nobody is told if it is lost either, so fence the work with the token.`,
		Example: `  handle=$(anylock acquire --ttl 30m deploy)
  anylock renew "$handle"
  anylock unlock "$handle"`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			a.request, a.out = newRequest(&f, args[0]), cmd.OutOrStdout()
			return a.finish(a.run(cmd.Context(), s))
		},
	}
	f.register(cmd.Flags())
	f.Lookup("ttl").Usage = "how long the lock lasts, from now and from each renew (default 15s, or the URL's ttl)"
	f.Var(&a.maxHold, "max-hold", "let the lock last no longer than this, however often it is renewed")
	f.BoolVar(&a.asJSON, "json", false, "print an object with the name, the handle and the token")
	return cmd
}

func (a *acquire) run(ctx context.Context, s *store) error {
	if err := a.flags.check(); err != nil {
		return err
	}
	opts := a.flags.options()
	if a.flags.Changed("max-hold") {
		opts = append(opts, anylock.WithMaxHold(a.maxHold.Duration))
	}
	url, _ := s.resolve()
	warnOfMemory(url)
	err := s.with(ctx, func(client *anylock.Client) error {
		a.client = client
		return a.hold(ctx, a.do, a.detach)
	}, anylock.WithDefaults(append(opts, anylock.FreeOnError())...), anylock.WithTrace(a.trace))
	if err == nil && !a.flags.quiet && !a.flags.Changed("ttl") && urlTTL(url) == 0 {
		say("%s is held for only %v unless it is renewed; for longer, give --ttl", word(a.name), a.flags.ttlOn(url))
	}
	return err
}

func (a *acquire) detach(ctx context.Context, l anylock.Lease) error {
	h, err := a.client.Detach(ctx, l)
	if err != nil {
		return err
	}
	if a.asJSON {
		err = printJSON(a.out, struct {
			jsonform.Name
			Handle anylock.Handle `json:"handle"`
			Token  anylock.Token  `json:"token"`
		}{jsonform.NameOf(a.name), h, l.Token()})
	} else {
		_, err = fmt.Fprintln(a.out, h)
	}
	if err != nil {
		// Nobody has the handle, so nobody could free the name. ctx has ended with the lease.
		unlockErr := a.client.UnlockHandle(context.WithoutCancel(ctx), h)
		return exit{code: exitIO, err: errors.Join(fmt.Errorf("printing the handle: %w", err), unlockErr)}
	}
	return nil
}

func newRenew(s *store) *cobra.Command {
	return &cobra.Command{
		Use:   "renew HANDLE",
		Short: "Make the lock of a handle last another TTL",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
				return client.RenewHandle(cmd.Context(), anylock.Handle(args[0]))
			})
		},
	}
}

func newUnlock(s *store) *cobra.Command {
	return &cobra.Command{
		Use:   "unlock HANDLE",
		Short: "Free the lock of a handle",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.withExisting(cmd.Context(), func(client *anylock.Client) error {
				return client.UnlockHandle(cmd.Context(), anylock.Handle(args[0]))
			})
		},
	}
}
