package locktest

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// This file has cases for the stores of casbackend.

// FullQueue offers a name more claims than it takes, each with the longest owner. It
// returns how many were taken.
func FullQueue(t *testing.T, url string) int {
	b := OpenBackend(t, url)
	_, err := b.Check(t.Context()) // it connects
	Must(t, err)
	var mu sync.Mutex
	var tickets []backend.Ticket
	Must(t, kit.Each(600, func(int) error {
		c := NewClaim("full", 10*time.Minute)
		c.Owner = strings.Repeat("o", 256)
		ticket, err := b.Acquire(t.Context(), c)
		if errors.Is(err, backend.ErrInvalid) && strings.Contains(err.Error(), "holders and waiters") {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		tickets = append(tickets, ticket)
		return err
	}))
	Must(t, kit.Each(len(tickets), func(i int) error {
		_, err := b.Renew(t.Context(), tickets[i])
		return err
	}))
	Must(t, kit.Each(len(tickets), func(i int) error {
		_, err := b.Release(t.Context(), tickets[i].Claim)
		return err
	}))
	return len(tickets)
}

// ShortLivedClients has clients that each take one lock and close, as jobs from cron do. The
// first TryLock after a holder's death succeeds, and the clients clear up after one another.
// stored lists what the store has for the namespace brief.
func ShortLivedClients(t *testing.T, url string, stored func() []string) {
	const ttl = 2 * time.Second
	brief := anylock.WithNamespace("brief")
	use := func(name string) anylock.Token {
		c := Open(t, url, brief)
		l, err := c.TryLock(t.Context(), name)
		Must(t, err)
		Must(t, c.Close())
		return l.Token()
	}
	before := use("idle")
	b := OpenBackend(t, url)
	dead := NewClaim("abandoned", ttl)
	dead.Namespace = "brief"
	held, err := b.Acquire(t.Context(), dead)
	Must(t, errors.Join(err, b.Close()))

	time.Sleep(ttl + b.Info().Slack)
	if next := use("abandoned"); int64(next) <= held.Token {
		t.Errorf("token %d came after the dead holder's %d", next, held.Token)
	}
	Eventually(t, "only the last client's record is left", func() bool {
		time.Sleep(time.Second)
		use("last")
		return len(stored()) == 1
	})
	if after := use("idle"); after <= before {
		t.Errorf("token %d came after %d, once the record had been deleted", after, before)
	}
}

// DataLost shows what a wipe costs on a store with no quarantine: a holder that is out of
// reach gets company. Tokens still rise.
func DataLost(t *testing.T, d *servers.Deployment) {
	link := faultnet.New()
	defer link.Close()
	old := Lock(t, OpenThrough(t, d.URL, link.Dial), "name", anylock.WithTTL(10*time.Minute))
	link.Cut()
	time.Sleep(time.Second) // these stores tell the time in whole seconds
	Must(t, d.RestartEmpty(t.Context()))
	if next := Lock(t, Open(t, d.URL), "name"); old.Err() != nil || next.Token() <= old.Token() {
		t.Errorf("the old lease has error %v and token %d, the new one token %d", old.Err(), old.Token(), next.Token())
	}
	link.Heal()
	WantError(t, old.Renew(t.Context()), anylock.ErrLost)
}

// Refused expects a client of url to fail at its first request, with an error that shows no secret.
func Refused(t *testing.T, url string, want error, mentions ...string) {
	t.Helper()
	c, err := anylock.Open(t.Context(), url, quiet)
	if err == nil {
		defer c.Close()
		_, err = c.TryLock(t.Context(), "name")
	}
	WantError(t, err, want, mentions...)
	if strings.Contains(err.Error(), "s3cret") {
		t.Errorf("the error %q shows a password", err)
	}
}

// Warnings returns what Check says, as text.
func Warnings(t *testing.T, c *anylock.Client) (text string) {
	t.Helper()
	warnings, err := c.Check(t.Context())
	Must(t, err)
	for _, w := range warnings {
		text += w.Problem + "; " + w.Fix + "\n"
	}
	return text
}
