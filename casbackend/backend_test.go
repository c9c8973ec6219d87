package casbackend_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/claimid"
)

const ttl = 15 * time.Second

var key = backend.Key{Namespace: "test", Name: "name"}

// distant is a store at the end of a link. It shows no ages.
type distant struct {
	*memory
	oneWay    time.Duration
	beforePut func() // may be nil
}

func (d distant) Get(ctx context.Context, key casbackend.Key) (casbackend.Record, error) {
	time.Sleep(d.oneWay)
	defer time.Sleep(d.oneWay)
	r, err := d.memory.Get(ctx, key)
	r.Age = 0
	return r, err
}

func (d distant) Put(ctx context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	if !kit.Sleep(ctx, d.oneWay) {
		return "", ctx.Err()
	}
	defer time.Sleep(d.oneWay)
	if d.beforePut != nil {
		d.beforePut()
	}
	return d.memory.Put(ctx, key, w)
}

func open(t *testing.T, store casbackend.Store, config casbackend.Config) backend.Backend {
	b := casbackend.New(store, config)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func newClaim(limit int) backend.Claim {
	return backend.Claim{Key: key, ID: claimid.New(), Limit: limit, TTL: ttl}
}

func tryLock(ctx context.Context, b backend.Backend) (backend.Ticket, error) {
	c := newClaim(backend.Exclusive)
	c.Try = true
	return b.Acquire(ctx, c)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// churn takes and frees a read lock as fast as it can, until ctx ends.
func churn(ctx context.Context, b backend.Backend) {
	for ctx.Err() == nil {
		c := newClaim(backend.Shared)
		_, _ = b.Acquire(ctx, c)
		_, _ = b.Release(context.WithoutCancel(ctx), c)
	}
}

func TestRequestsOfOneClientShareWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory()
		b := open(t, distant{memory: store, oneWay: 5 * time.Millisecond}, casbackend.Config{MaxClaims: 1000})
		must(t, kit.Each(1000, func(int) error {
			_, err := b.Acquire(t.Context(), newClaim(backend.Exclusive))
			return err
		}))
		if puts := store.puts.Load(); puts > 20 {
			t.Errorf("1,000 claims, 128 at a time, took %d writes", puts)
		}
	})
}

func TestNewClientTakesOverFromADeadHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory()
		dead := open(t, store, casbackend.Config{})
		held, err := tryLock(t.Context(), dead)
		must(t, errors.Join(err, dead.Close()))

		time.Sleep(ttl - time.Millisecond)
		if _, err := tryLock(t.Context(), open(t, store, casbackend.Config{})); !errors.Is(err, backend.ErrBusy) {
			t.Fatalf("within the TTL, a try gave %v", err)
		}
		time.Sleep(time.Millisecond)
		next, err := tryLock(t.Context(), open(t, store, casbackend.Config{}))
		if err != nil || next.Token <= held.Token {
			t.Errorf("after the TTL and token %d, a try gave %+v, %v", held.Token, next, err)
		}
	})
}

func TestDeadClaimExpiresWhileOthersWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := distant{memory: newMemory(), oneWay: time.Millisecond}
		dead := open(t, store, casbackend.Config{})
		held, err := dead.Acquire(t.Context(), newClaim(backend.Shared))
		must(t, errors.Join(err, dead.Close()))

		// Each reads what the other has just written, which shows nothing of the time between.
		clients := []backend.Backend{open(t, store, casbackend.Config{}), open(t, store, casbackend.Config{})}
		for turn := range 2 + ttl/time.Second {
			_, err := clients[turn%2].Release(t.Context(), newClaim(backend.Shared))
			must(t, err)
			time.Sleep(time.Second)
		}
		if strings.Contains(string(store.all()[casbackend.Key{Key: key, Kind: casbackend.KindQueue}].Value), held.ID) {
			t.Error("the dead claim is still there")
		}
	})
}

func TestBusyClientLetsADistantOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory()
		near := open(t, distant{memory: store, oneWay: 100 * time.Microsecond}, casbackend.Config{})
		ctx, stop := context.WithCancel(t.Context())
		var busy sync.WaitGroup
		busy.Go(func() { churn(ctx, near) })
		defer busy.Wait()
		defer stop()

		time.Sleep(time.Second)
		far := open(t, distant{memory: store, oneWay: 2 * time.Millisecond}, casbackend.Config{})
		_, err := far.Acquire(ctx, newClaim(backend.Shared))
		must(t, err)
	})
}

func TestLateCreationGrantsNoLowerToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory()
		var between backend.Ticket
		var once sync.Once
		slow := open(t, distant{memory: store, beforePut: func() {
			once.Do(func() {
				time.Sleep(time.Second)
				other := open(t, store, casbackend.Config{})
				between, _ = tryLock(t.Context(), other)
				_, _ = other.Release(t.Context(), between.Claim)
				for len(store.all()) > 0 {
					time.Sleep(time.Second)
				}
			})
		}}, casbackend.Config{})

		c := newClaim(backend.Exclusive)
		if got, err := slow.Acquire(t.Context(), c); err == nil || !between.Held {
			t.Fatalf("token %d came after %d", got.Token, between.Token)
		}
		_, err := slow.Release(t.Context(), c)
		must(t, err)
		if got, err := tryLock(t.Context(), slow); err != nil || got.Token <= between.Token {
			t.Errorf("after token %d, the next try gave %+v, %v", between.Token, got, err)
		}
	})
}

func TestFullQueueRefusesAndStaysWhole(t *testing.T) {
	b := open(t, newMemory(), casbackend.Config{MaxClaims: 2})
	for range 2 {
		_, err := b.Acquire(t.Context(), newClaim(backend.Exclusive))
		must(t, err)
	}
	if _, err := b.Acquire(t.Context(), newClaim(backend.Exclusive)); !errors.Is(err, backend.ErrInvalid) {
		t.Errorf("a third claim gave %v", err)
	}
	if _, err := tryLock(t.Context(), b); !errors.Is(err, backend.ErrBusy) {
		t.Errorf("a try gave %v", err)
	}
}

func TestUnknownRecordIsRefusedAndKept(t *testing.T) {
	for _, value := range []string{"x", "anylock/2 NONCE 1\n", "anylock/1 NONCE 1\nclaim x\n", "anylock/1 NONCE 1\nrefused x -1\n"} {
		store := newMemory()
		_, err := store.Put(t.Context(), casbackend.Key{Key: key, Kind: casbackend.KindQueue}, casbackend.Write{Value: []byte(value)})
		must(t, err)
		if _, err := tryLock(t.Context(), open(t, store, casbackend.Config{})); !errors.Is(err, backend.ErrInvalid) || store.puts.Load() != 1 {
			t.Errorf("over %q, a try gave %v, after %d writes", value, err, store.puts.Load()-1)
		}
	}
}

// late is a store whose writes take a while to land. Their ages count from the call.
type late struct {
	*memory
	delay time.Duration
}

func (l late) Put(ctx context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	called := time.Now()
	time.Sleep(l.delay)
	version, err := l.memory.Put(ctx, key, w)
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.records[key]; err == nil {
		r.written = called
		l.records[key] = r
	}
	return version, err
}

// The first record comes and goes while the second creation is on its way.
func TestTwoLateCreationsAreNotBothGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory()
		_, err := open(t, store, casbackend.Config{ScanInterval: time.Second}).Release(t.Context(), backend.Claim{Key: backend.Key{Namespace: key.Namespace, Name: "other"}, ID: claimid.New()})
		must(t, err)
		first := make(chan error)
		go func() {
			c := newClaim(backend.Exclusive)
			c.TTL = 4 * time.Second
			_, err := open(t, late{store, 2600 * time.Millisecond}, casbackend.Config{}).Acquire(t.Context(), c)
			first <- err
		}()
		time.Sleep(2500 * time.Millisecond)
		second, _ := open(t, late{store, 3200 * time.Millisecond}, casbackend.Config{}).Acquire(t.Context(), newClaim(backend.Exclusive))
		if err := <-first; err == nil && second.Held {
			t.Error("both read the counter before either wrote, so their tokens are in no order")
		}
	})
}

func TestRepeatedReleaseRefusesAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := newMemory(), newClaim(backend.Exclusive)
		a, b := open(t, store, casbackend.Config{}), open(t, store, casbackend.Config{})
		_, err := a.Release(t.Context(), c)
		must(t, err)
		time.Sleep(4 * time.Second)
		_ = a.(backend.Replacer).Replace(t.Context(), key, c.ID, claimid.New()) // so that a keeps what it knows
		_, err = b.Release(t.Context(), c)
		must(t, err)
		time.Sleep(1100 * time.Millisecond)
		if _, err := a.Acquire(t.Context(), c); err == nil {
			t.Error("a claim was made a second after its release")
		}
	})
}

// nanoseconds is a store whose counter is too high to make tokens of.
type nanoseconds struct{ *memory }

func (nanoseconds) Get(context.Context, casbackend.Key) (casbackend.Record, error) {
	return casbackend.Record{Counter: time.Now().UnixNano()}, nil
}

func TestCounterOutOfRangeIsRefused(t *testing.T) {
	if got, err := tryLock(t.Context(), open(t, nanoseconds{newMemory()}, casbackend.Config{})); !errors.Is(err, backend.ErrInvalid) {
		t.Errorf("got %+v, %v", got, err)
	}
}
