package zkbackend

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// transport is the driver's connection: one that the backend dials, or a user's.
type transport interface {
	// await returns the connection once a call on it has a chance.
	await(ctx context.Context) (*zk.Conn, error)
	// expect notes that an answer is due, until answered is called.
	expect() (answered func())
	// timeout is the session's: as granted, or until then as asked for.
	timeout() time.Duration
	// greeted returns the session that the last handshake named, and when it was sent.
	greeted() (session int64, sent time.Time)
	// standalone reports whether the server is known to have no ensemble, so that no read lags.
	standalone() bool
	// failure is why there is no connection, if that is known.
	failure() error
	warnings() []backend.Warning
	// probe looks for a store that has gone back, if that may be why there is no connection.
	probe(ctx context.Context)
	// keepSession has close leave the session to expire, and its nodes until then.
	keepSession()
	close()
}

// session makes the driver's calls obey a context.
type session struct {
	transport
	tasks *kit.Tasks

	identified chan struct{} // closed once isKeeper is set
	isKeeper   bool

	mu    sync.Mutex
	clock clock
}

func newSession(t transport) *session {
	s := &session{transport: t, tasks: kit.NewTasks(), identified: make(chan struct{})}
	s.clock.moved = make(chan struct{})
	s.tasks.Go(s.identify)
	s.tasks.Go(s.beat)
	return s
}

func (s *session) close() {
	s.tasks.Stop()
	s.transport.close()
}

// call returns what f does, or as soon as ctx ends. f then runs on, so it must
// write nothing that its caller reads.
func call[T any](ctx context.Context, s *session, f func(*zk.Conn) (T, error)) (T, error) {
	var none T
	conn, err := s.await(ctx)
	if err != nil {
		return none, s.explain(err)
	}
	var result T
	done := make(chan error, 1)
	go func() {
		defer s.expect()()
		var err error
		result, err = f(conn)
		done <- err
	}()
	select {
	case err := <-done:
		return result, s.explain(err)
	case <-ctx.Done():
		return none, s.explain(ctx.Err())
	case <-s.tasks.Context().Done():
		return none, kit.ErrClosed
	}
}

// repeat is call for an f that can be made again after a lost connection.
func repeat[T any](ctx context.Context, s *session, f func(*zk.Conn) (T, error)) (T, error) {
	for {
		result, err := call(ctx, s, f)
		if !errors.Is(err, zk.ErrConnectionClosed) && !errors.Is(err, zk.ErrSessionMoved) || !kit.Sleep(ctx, minRedial) {
			return result, err
		}
	}
}

// ready waits for a connection.
func (s *session) ready(ctx context.Context) error {
	_, err := s.await(ctx)
	return s.explain(err)
}

// explain makes err definite if trying again cannot mend it.
func (s *session) explain(err error) error {
	switch {
	case err == nil:
	case err.Error() == "unknown error: -124": // The driver has no name for it.
		return fmt.Errorf("%w: the server wants a user name and password, or SASL, which the driver lacks: %w", backend.ErrDenied, err)
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed):
		return fmt.Errorf("%w: the user name or password is wrong, or a node's ACL lacks one of cdrw: %w", backend.ErrDenied, err)
	case errors.Is(err, zk.ErrInvalidACL), errors.Is(err, zk.ErrNoChildrenForEphemerals), errors.Is(err, zk.ErrInvalidPath):
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	case errors.Is(err, context.DeadlineExceeded):
		if cause := s.failure(); cause != nil {
			return fmt.Errorf("%w: %w", err, cause)
		}
	}
	return err
}

// check fails unless a node exists and has version. It writes nothing, but like a write
// returns once the server in use has every write that came before it. Sync would not
// do: a leader that is cut off answers it.
func (s *session) check(ctx context.Context, path string, version int32) error {
	_, err := repeat(ctx, s, func(conn *zk.Conn) ([]zk.MultiResponse, error) {
		return conn.Multi(&zk.CheckVersionRequest{Path: path, Version: version})
	})
	return err
}

// reading is a node's data and Stat, and the watch on it if one was asked for.
type reading struct {
	data    []byte
	stat    *zk.Stat
	changed <-chan zk.Event
}

func (s *session) get(ctx context.Context, path string) (reading, error) {
	return repeat(ctx, s, func(conn *zk.Conn) (r reading, err error) {
		r.data, r.stat, err = conn.Get(path)
		return r, err
	})
}

// watch, unlike the driver's ExistsW, leaves no watch if the node is missing.
func (s *session) watch(ctx context.Context, path string) (reading, error) {
	return repeat(ctx, s, func(conn *zk.Conn) (r reading, err error) {
		r.data, r.stat, r.changed, err = conn.GetW(path)
		return r, err
	})
}

// children returns none for a node that is missing.
func (s *session) children(ctx context.Context, path string) ([]string, error) {
	names, err := repeat(ctx, s, func(conn *zk.Conn) ([]string, error) {
		names, _, err := conn.Children(path)
		return names, err
	})
	return names, unless(err, zk.ErrNoNode)
}

func (s *session) delete(ctx context.Context, path string, version int32) error {
	_, err := call(ctx, s, func(conn *zk.Conn) (struct{}, error) { return struct{}{}, conn.Delete(path, version) })
	return err
}

// unless returns err, or nil if it is one of those expected.
func unless(err error, expected ...error) error {
	for _, e := range expected {
		if errors.Is(err, e) {
			return nil
		}
	}
	return err
}
