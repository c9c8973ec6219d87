package locktest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// ShortTTL is the default TTL of a Network's clients.
const ShortTTL = 4 * time.Second

// Network has the cases of a bad network, for a store whose driver keeps one connection.
type Network struct {
	URL string
	// UsersDriver returns a backend over a client of the user's own, which connects through link.
	UsersDriver func(t *testing.T, link *faultnet.Link) backend.Backend
	// HurryDelay is a link's delay at which a call of 250 ms has time for a grant, but not to connect too.
	HurryDelay time.Duration
}

// Run runs each case with a client from the URL, and with one over the user's own.
func (n Network) Run(t *testing.T) {
	cases := map[string]func(*testing.T, *anylock.Client, *faultnet.Link){
		"Forgotten": forgotten, "SuddenlySlow": suddenlySlow, "InAHurry": n.inAHurry,
	}
	ways := map[string]func(*testing.T, *faultnet.Link) *anylock.Client{"URL": n.byURL, "UsersClient": n.byUsersDriver}
	for name, run := range cases {
		for way, connect := range ways {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				link := faultnet.New()
				t.Cleanup(link.Close)
				run(t, connect(t, link), link)
			})
		}
	}
}

func (n Network) byURL(t *testing.T, link *faultnet.Link) *anylock.Client {
	return OpenThrough(t, n.URL+"?ttl="+ShortTTL.String(), link.Dial)
}

func (n Network) byUsersDriver(t *testing.T, link *faultnet.Link) *anylock.Client {
	return Over(t, n.UsersDriver(t, link), anylock.WithDefaults(anylock.WithTTL(ShortTTL)))
}

func forgotten(t *testing.T, c *anylock.Client, link *faultnet.Link) {
	kept := Lock(t, c, t.Name(), anylock.WithTTL(2*ShortTTL))
	link.Forget()
	l, err := c.TryLock(t.Context(), t.Name()+" too")
	Must(t, err)
	Outlives(t, 0, kept)
	link.Forget()
	Must(t, l.Unlock(t.Context()))
	Outlives(t, 0, kept)
	link.Forget()
	Outlives(t, 0, kept)
}

// suddenlySlow makes every answer take a fifth of the lease's time. A link that works is not to be cut.
func suddenlySlow(t *testing.T, c *anylock.Client, link *faultnet.Link) {
	l := Lock(t, c, t.Name())
	link.Delay(time.Until(l.ValidUntil()) / 10)
	Outlives(t, 3*ShortTTL, l)
}

// inAHurry has calls that end long before a connection can be made.
func (n Network) inAHurry(t *testing.T, c *anylock.Client, link *faultnet.Link) {
	link.Delay(n.HurryDelay)
	link.Cut()
	link.Heal()
	calls := 0
	Eventually(t, "a call is granted", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
		defer cancel()
		calls++
		_, err := c.TryLock(ctx, fmt.Sprint(t.Name(), calls))
		return err == nil
	})
}

// UnsentLeavesNothing has a backend with no connection. Neither it nor the core has anything to clean up.
func UnsentLeavesNothing(t *testing.T, url string) {
	link := faultnet.New()
	defer link.Close()
	u, err := backend.ParseURL(url)
	Must(t, err)
	u.Dial = link.Dial
	b, err := backend.Open(u)
	Must(t, err)
	defer b.Close()
	Release(t, b, Acquire(t, b, NewClaim("name", time.Minute)).Claim)

	link.Cut()
	var refused int
	Eventually(t, "ten claims are known not to have been sent", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		c := NewClaim("name", time.Minute)
		if _, err := b.Acquire(ctx, c); errors.Is(err, backend.ErrNoClaim) {
			refused++
		} else {
			_, _ = b.Release(ctx, c)
		}
		return refused == 10
	})
	link.Heal()
	Lock(t, Open(t, url), "name")
	Admitted(t, b, Acquire(t, b, NewClaim("another", time.Minute)))
}
