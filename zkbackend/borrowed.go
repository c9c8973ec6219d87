package zkbackend

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

// borrowed is a user's connection, of which little can be known.
type borrowed struct {
	conn   *zk.Conn
	stated time.Duration // the session timeout, according to the user
	// granted is the driver's own record of it in milliseconds, or nil if that is not found.
	granted *int32
}

// borrow looks into the driver for the session timeout, to which it gives no access. A
// lease can outlive its node if the user's figure is too high, and only this can tell.
func borrow(conn *zk.Conn, stated time.Duration) borrowed {
	b := borrowed{conn: conn, stated: stated}
	if field := reflect.ValueOf(conn).Elem().FieldByName("sessionTimeoutMs"); field.Kind() == reflect.Int32 {
		b.granted = (*int32)(field.Addr().UnsafePointer())
	}
	return b
}

func (b borrowed) await(ctx context.Context) (*zk.Conn, error) {
	if b.stated < 100*time.Millisecond {
		return nil, fmt.Errorf("%w: zkbackend.New was given a session timeout of %v, below 100ms", backend.ErrInvalid, b.stated)
	}
	return b.conn, ctx.Err()
}

func (b borrowed) timeout() time.Duration {
	if b.granted == nil {
		return b.stated
	}
	return min(b.stated, time.Duration(peek(b.granted))*time.Millisecond)
}

// peek reads a word that the driver writes without a lock at each handshake, before it
// answers any call. The result is the old value or the new.
//
//go:norace
//go:noinline
func peek(word *int32) int32 { return *word }

func (borrowed) expect() func()              { return func() {} }
func (borrowed) greeted() (int64, time.Time) { return 0, time.Time{} }
func (borrowed) failure() error              { return nil }
func (borrowed) probe(context.Context)       {}
func (borrowed) keepSession()                {}
func (borrowed) close()                      {}

func (b borrowed) warnings() []backend.Warning {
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
