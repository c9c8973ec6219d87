package supervise

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/membackend"
)

const ttl = 30 * time.Second

func lock(t *testing.T) (*anylock.Client, anylock.Lease) {
	client, err := anylock.Open(t.Context(), "memory://")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	l, err := client.Lock(t.Context(), t.Name(), anylock.WithTTL(ttl))
	if err != nil {
		t.Fatal(err)
	}
	return client, l
}

func TestGraceFitsBetweenTheRenewalAndTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, l := lock(t)
		renewal := time.Now().Add(ttl / 3)
		for _, grace := range []time.Duration{0, time.Second, ttl / 3, ttl, time.Hour} {
			d := deadlines{lease: l, grace: &grace}
			d.update()
			given := d.kill.Sub(d.term)
			if !d.term.After(renewal) || !d.kill.Before(l.ValidUntil()) || grace <= ttl/3 && given != grace {
				t.Errorf("with a grace of %v, TERM is in %v and KILL in %v", grace, time.Until(d.term), time.Until(d.kill))
			}
		}
	})
}

func TestLossCutsShortAGraceThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, l := lock(t)
		d := deadlines{lease: l, grace: new(ttl / 3), stopAt: time.Now()}
		d.update()
		entries, err := client.Inspect(t.Context(), l.Name())
		if err != nil {
			t.Fatal(err)
		}
		if err := client.ForceRelease(t.Context(), l.Name(), entries[0].ID); err != nil {
			t.Fatal(err)
		}
		<-l.Context().Done()
		if !d.update() || time.Until(d.kill) > ttl/40 {
			t.Errorf("KILL is in %v", time.Until(d.kill))
		}
	})
}
