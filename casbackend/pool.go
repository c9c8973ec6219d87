package casbackend

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// Conn is a Store on one connection, or on one client with its own connections. It may be a
// [Watcher] and a [Checker].
type Conn interface {
	Store
	// Close may come while calls are under way. It must not wait long for the store.
	Close()
}

// Dial returns a backend on a store across a network. It calls dial at first use, and dial
// returns once the store has answered. So that is the place for what must be checked first.
//
// A connection can fall silent without a word. If a call has no answer for long, the backend
// dials again, and moves to the new Conn if that answers first.
func Dial(dial func(ctx context.Context) (Conn, error), config Config) backend.Backend {
	p := new(pool)
	a := newAdapter(p, config)
	p.conns = kit.NewPool(kit.PoolConfig[*pooledConn]{
		Shared: true,
		Dial: func(ctx context.Context) (*pooledConn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, err
			}
			a.markers.reconnected()
			c := &pooledConn{Conn: conn}
			c.open, c.cancel = context.WithCancel(context.Background())
			return c, nil
		},
		Close: func(c *pooledConn) {
			c.cancel()
			c.Close()
		},
	})
	return a.backend()
}

type pooledConn struct {
	Conn
	open   context.Context // ends when the pool drops it
	cancel context.CancelFunc
}

// pool is a Store that makes each call on a connection that it takes to be alive.
type pool struct{ conns *kit.Pool[*pooledConn] }

func call[Reply any](ctx context.Context, p *pool, request func(context.Context, *pooledConn) (Reply, error)) (reply Reply, err error) {
	unsent := p.conns.Use(ctx, kit.PriorityNormal, func(ctx context.Context, c *pooledConn) (fit bool) {
		reply, err = request(ctx, c)
		if err != nil && errors.Is(context.Cause(ctx), kit.ErrSilent) {
			err = kit.ErrSilent
		}
		return !errors.Is(err, ErrDisconnected)
	})
	return reply, cmp.Or(unsent, err)
}

// conn is for calls that may rightly take long: a watch, or many round trips.
func (p *pool) conn(ctx context.Context) (*pooledConn, error) {
	return call(ctx, p, func(_ context.Context, c *pooledConn) (*pooledConn, error) { return c, nil })
}

// Get tries a new connection if the old one has closed, since that is only noticed in use.
func (p *pool) Get(ctx context.Context, key Key) (Record, error) {
	get := func(ctx context.Context, c *pooledConn) (Record, error) { return c.Get(ctx, key) }
	r, err := call(ctx, p, get)
	if errors.Is(err, ErrDisconnected) && !errors.Is(err, kit.ErrNotSent) {
		return call(ctx, p, get)
	}
	return r, err
}

func (p *pool) Put(ctx context.Context, key Key, w Write) (string, error) {
	return call(ctx, p, func(ctx context.Context, c *pooledConn) (string, error) { return c.Put(ctx, key, w) })
}

func (p *pool) Delete(ctx context.Context, key Key, version string) error {
	_, err := call(ctx, p, func(ctx context.Context, c *pooledConn) (struct{}, error) {
		return struct{}{}, c.Delete(ctx, key, version)
	})
	return err
}

func (p *pool) Keys(ctx context.Context, prefix Key) iter.Seq2[Key, error] {
	c, err := p.conn(ctx)
	if err != nil {
		return func(yield func(Key, error) bool) { yield(Key{}, err) }
	}
	return c.Keys(ctx, prefix)
}

func (p *pool) Check(ctx context.Context) ([]backend.Warning, error) {
	c, err := p.conn(ctx)
	if err != nil {
		return nil, err
	}
	return check(ctx, c.Conn)
}

func (p *pool) Watch(ctx context.Context, key Key, changed func()) error {
	c, err := p.conn(ctx)
	if err != nil {
		return err
	}
	watcher, ok := c.Conn.(Watcher)
	if !ok {
		return errors.ErrUnsupported
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	return watcher.Watch(ctx, key, changed)
}
