package zkbackend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// borrowed is a user's connection, of which little can be known.
type borrowed struct {
	conn   *zk.Conn
	stated time.Duration // the session timeout, according to the user
	tasks  *kit.Tasks
	*watchdog

	// The driver's private fields. Each is nil under a driver that lacks it.
	granted  *int32 // the session timeout, in milliseconds
	lastZxid *int64
	socket   *net.Conn
	dialer   *zk.Dialer
}

// borrow looks into the driver for what it gives no access to. A lease can outlive its node
// if the user's session timeout is too high, and only the driver's can tell. And left to
// itself, the driver takes two thirds of that to give up a dead socket.
func borrow(conn *zk.Conn, stated time.Duration) *borrowed {
	b := &borrowed{
		conn: conn, stated: stated, tasks: kit.NewTasks(),
		granted:  field[int32](conn, "sessionTimeoutMs"),
		lastZxid: field[int64](conn, "lastZxid"),
		socket:   field[net.Conn](conn, "conn"),
		dialer:   field[zk.Dialer](conn, "dialer"),
	}
	b.watchdog = newWatchdog(b, b.tasks)
	return b
}

func field[T any](conn *zk.Conn, name string) *T {
	f := reflect.ValueOf(conn).Elem().FieldByName(name)
	if !f.IsValid() || f.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(f.Addr().UnsafePointer())
}

// await polls, since the driver's events go to the user.
func (b *borrowed) await(ctx context.Context) (*zk.Conn, error) {
	if b.stated < 100*time.Millisecond {
		return nil, fmt.Errorf("%w: zkbackend.New was given a session timeout of %v, below 100ms", backend.ErrInvalid, b.stated)
	}
	for ctx.Err() == nil && b.failure() != nil {
		if b.tasks.Context().Err() != nil {
			return nil, kit.ErrClosed
		}
		kit.Sleep(ctx, minRedial)
	}
	return b.conn, ctx.Err()
}

var errNoSession = errors.New("the driver is not connected")

func (b *borrowed) failure() error {
	if b.conn.State() != zk.StateHasSession {
		return errNoSession
	}
	return nil
}

func (b *borrowed) timeout() time.Duration {
	if b.granted == nil {
		return b.stated
	}
	return min(b.stated, time.Duration(peek(b.granted))*time.Millisecond)
}

// peek reads a word that the driver writes without a lock. The result is the old value or the new.
//
//go:norace
//go:noinline
func peek[T int32 | int64](word *T) T { return *word }

// peekSocket is peek for the socket, which the driver replaces only while it is not connected.
//
//go:norace
//go:noinline
func peekSocket(socket *net.Conn) net.Conn { return *socket }

func (b *borrowed) standalone() bool { return b.lastZxid != nil && hasNoEpoch(peek(b.lastZxid)) }

// heard notices the answers to the user's own calls too: a probe is a write, so any after it has a new zxid.
func (b *borrowed) heard() (count int64, connected bool) {
	if b.lastZxid == nil || b.socket == nil || b.dialer == nil {
		return 0, false
	}
	return peek(b.lastZxid), b.failure() == nil
}

// leastSilence is long, since a reply to the user that is still coming in looks like silence
// here. It leaves TryLock time for another try.
func (b *borrowed) leastSilence() time.Duration {
	return min(max(b.timeout()/6, promptAnswer(b.timeout())), 1500*time.Millisecond)
}

// servers has only the one in use, since the driver's list is private to its host provider.
func (b *borrowed) servers() []string { return []string{b.conn.Server()} }

func (b *borrowed) dialServer(ctx context.Context, addr string) (net.Conn, error) {
	type outcome struct {
		conn net.Conn
		err  error
	}
	done := make(chan outcome)
	go func() {
		deadline, _ := ctx.Deadline()
		conn, err := (*b.dialer)("tcp", addr, max(time.Until(deadline), time.Millisecond))
		select {
		case done <- outcome{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case o := <-done:
		return o.conn, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *borrowed) moveTo(string) { _ = peekSocket(b.socket).Close() }

func (b *borrowed) close() { b.tasks.Stop() }

func (*borrowed) greeted() (int64, time.Time) { return 0, time.Time{} }
func (*borrowed) probe(context.Context)       {}
func (*borrowed) keepSession()                {}

func (b *borrowed) warnings() []backend.Warning {
	if b.granted == nil {
		return []backend.Warning{{
			Problem: fmt.Sprintf("this version of the driver does not tell the session timeout; if the server granted less than %v, a lease can outlive its node", b.stated),
			Fix:     "compare it with the server's maxSessionTimeout, or open the store by URL",
		}}
	}
	if granted := b.timeout(); granted < b.stated {
		return []backend.Warning{{
			Problem: fmt.Sprintf("the session timeout is %v, not %v, so an outage of %v can end a lease whatever its TTL", granted, b.stated, (granted / 3).Round(time.Millisecond)),
			Fix:     fmt.Sprintf("raise what zk.Connect asks for and the server's maxSessionTimeout, or give zkbackend.New %v", granted),
		}}
	}
	return nil
}
