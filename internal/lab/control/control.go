// Package control is a Redis lock with one well-known flaw at a time. The lab must
// catch each, or its zeros would mean nothing. Never use it as a lock.
package control

import (
	"context"
	"crypto/rand"
	_ "embed" // the scripts
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// Flaw is a mistake that home-made locks make.
type Flaw string

// The flaws.
const (
	SetThenExpire Flaw = "setnx-expire"
	BlindDelete   Flaw = "blind-del"
	GetThenDelete Flaw = "get-del"
	NoRenewal     Flaw = "no-renewal"
	LateToken     Flaw = "late-incr"
)

var (
	//go:embed take.lua
	takeScript string
	//go:embed keep.lua
	keepScript string
)

const retry = 5 * time.Millisecond

// Lock is sound but for its flaw.
type Lock struct {
	// LockGap and UnlockGap are called between two commands that should have been one.
	LockGap, UnlockGap func()

	redis       *redis.Client
	key, tokens string
	flaw        Flaw
}

// New returns a lock on a key of the Redis server at u.
func New(u *backend.URL, key string, flaw Flaw) *Lock {
	client := redis.NewClient(&redis.Options{Addr: u.Addrs("6379")[0], Dialer: u.Dial})
	return &Lock{redis: client, key: key, tokens: key + ":tokens", flaw: flaw}
}

// Lease is a held Lock.
type Lease struct {
	lock  *Lock
	owner string
	token int64
	until atomic.Pointer[time.Time]
	ctx   context.Context
	end   context.CancelCauseFunc
}

// Take waits for the lock, for at most maxWait unless that is zero.
func (k *Lock) Take(ctx context.Context, ttl, maxWait time.Duration) (l *Lease, err error) {
	l = &Lease{lock: k, owner: rand.Text()}
	for start := time.Now(); l.token == 0; {
		if maxWait > 0 && time.Since(start) > maxWait {
			return nil, anylock.ErrBusy
		}
		time.Sleep(retry) // also before the first try, or the last holder would always win
		l.until.Store(new(time.Now().Add(validity(ttl))))
		if l.token, err = k.try(ctx, l.owner, ttl); err != nil {
			return nil, err
		}
	}
	l.ctx, l.end = context.WithCancelCause(ctx)
	if k.flaw != NoRenewal {
		go l.renew(ttl)
	}
	return l, nil
}

func validity(ttl time.Duration) time.Duration { return ttl - ttl/20 }

// try returns a token, or zero if the lock is busy.
func (k *Lock) try(ctx context.Context, owner string, ttl time.Duration) (int64, error) {
	switch k.flaw {
	case SetThenExpire:
		if ok, err := k.redis.SetNX(ctx, k.key, owner, 0).Result(); !ok {
			return 0, err
		}
		k.LockGap()
		if err := k.redis.PExpire(ctx, k.key, ttl).Err(); err != nil {
			return 0, err
		}
		return k.redis.Incr(ctx, k.tokens).Result()
	case LateToken:
		if ok, err := k.redis.SetNX(ctx, k.key, owner, ttl).Result(); !ok {
			return 0, err
		}
		k.LockGap()
		return k.redis.Incr(ctx, k.tokens).Result()
	default:
		return k.redis.Eval(ctx, takeScript, []string{k.key, k.tokens}, owner, ttl.Milliseconds()).Int64()
	}
}

func (l *Lease) renew(ttl time.Duration) {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(ttl / 3):
		}
		sent := time.Now()
		if kept, _ := l.keep(l.ctx, ttl); kept && l.Err() == nil {
			l.until.Store(new(sent.Add(validity(ttl))))
		}
	}
}

func (l *Lease) keep(ctx context.Context, ttl time.Duration) (bool, error) {
	return l.lock.redis.Eval(ctx, keepScript, []string{l.lock.key}, l.owner, ttl.Milliseconds()).Bool()
}

// Token is the lease's fencing token.
func (l *Lease) Token() anylock.Token { return anylock.Token(l.token) }

// ValidUntil is when the lease runs out unless it is renewed.
func (l *Lease) ValidUntil() time.Time { return *l.until.Load() }

// Context ends once Err is not nil.
func (l *Lease) Context() context.Context { return l.ctx }

// Err is nil while the holder has reason to think that it holds. A lock that does not
// renew assumes that the work is over in time.
func (l *Lease) Err() error {
	if l.lock.flaw != NoRenewal && time.Now().After(l.ValidUntil()) {
		l.end(anylock.ErrLost)
	}
	return context.Cause(l.ctx)
}

// Unlock frees the lock.
func (l *Lease) Unlock(ctx context.Context) error {
	l.end(anylock.ErrReleased)
	switch k := l.lock; k.flaw {
	case GetThenDelete:
		if owner, err := k.redis.Get(ctx, k.key).Result(); owner != l.owner {
			return errors.Join(anylock.ErrLost, err)
		}
		k.UnlockGap()
		fallthrough
	case BlindDelete:
		return k.redis.Del(ctx, k.key).Err()
	default:
		_, err := l.keep(ctx, 0)
		return err
	}
}
