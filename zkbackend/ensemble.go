package zkbackend

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

const minRedial, maxRedial = 20 * time.Millisecond, 160 * time.Millisecond

// rereadEvery is how often a connection that lives on looks for a new password. Nothing
// breaks it when the old one loses its rights.
const rereadEvery = 2 * time.Second

// ensemble is the transport that a URL opens. It stands in for the driver's host
// provider, which resolves names once and sleeps a second between rounds, and for
// its dialer, whose deadlines let one frozen server use up a session.
type ensemble struct {
	addrs    []string
	dial     func(ctx context.Context, network, addr string) (net.Conn, error)
	tls      func() *tls.Config // returns nil if TLS is off
	login    *login
	asked    time.Duration
	rollback *ordered.RollbackDetector

	tasks *kit.Tasks
	*watchdog

	reads   atomic.Int64 // from any socket
	watched atomic.Bool  // the driver has set a watch
	kept    atomic.Bool  // the session is to outlast close

	mu         sync.Mutex
	changed    chan struct{} // closed at the next change to anything below
	conn       *zk.Conn      // nil between two
	signIns    int           // how many of the login's passwords conn has
	up         bool          // the driver has a session on a live socket
	socket     *socket
	hello      handshake
	next       int              // the index of the address to dial next
	dials      int              // since the last handshake
	silences   int              // dials given up on since the last handshake
	failures   map[string]error // by address, since the last handshake
	turnedAway bool             // a server has hung up on a handshake, since the last that worked or the last probe
}

func (e *ensemble) start() *ensemble {
	if e.dial == nil {
		e.dial = new(net.Dialer).DialContext
	}
	e.tasks, e.changed = kit.NewTasks(), make(chan struct{})
	e.next, e.hello.timeout, e.failures = rand.IntN(len(e.addrs)), e.asked, map[string]error{}
	e.watchdog = newWatchdog(e, e.tasks)
	e.tasks.Every(0, e.serve)
	return e
}

func (e *ensemble) keepSession() { e.kept.Store(true) }

func (e *ensemble) close() { e.tasks.Stop() }

func (e *ensemble) change(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
	close(e.changed)
	e.changed = make(chan struct{})
}

// serve runs one driver connection until the backend closes, or until it has had no
// server for longer than any lease lasts. Its session is over by then, but a server
// that lags would go on turning it away, for having seen a later zxid.
func (e *ensemble) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var outage *time.Timer
	conn, events, err := zk.Connect(e.addrs, e.asked,
		zk.WithHostProvider(hosts{ctx, e}),
		zk.WithDialer(func(_, addr string, _ time.Duration) (net.Conn, error) { return e.connect(ctx, addr) }),
		zk.WithLogger(silent{}),
		zk.WithEventCallback(func(event zk.Event) {
			if event.Type != zk.EventSession {
				return
			}
			e.change(func() {
				up := event.State == zk.StateHasSession
				if up && outage != nil {
					outage.Stop()
				} else if e.up && !up {
					outage = time.AfterFunc(e.hello.timeout, cancel)
				}
				e.up = up
			})
		}))
	if err != nil {
		panic(err) // It fails only for want of addresses, and a URL always has one.
	}

	var closing sync.WaitGroup
	closing.Go(func() {
		<-ctx.Done()
		e.change(func() { e.conn = nil })
		hangUp := time.AfterFunc(300*time.Millisecond, e.hangUp)
		defer hangUp.Stop()
		conn.Close()
		e.hangUp()
	})
	e.change(func() {
		if ctx.Err() == nil {
			e.conn, e.signIns = conn, 0
		}
	})
	if e.login.user != "" {
		e.keepSignedIn(ctx, conn)
	}
	for range events { // The driver closes it last.
		continue
	}
	closing.Wait()
	if outage != nil {
		outage.Stop()
	}
}

// keepSignedIn gives conn each of the login's passwords, until ctx ends. Once that has
// succeeded, the driver repeats it first thing on every socket.
func (e *ensemble) keepSignedIn(ctx context.Context, conn *zk.Conn) {
	for ctx.Err() == nil {
		e.mu.Lock()
		digest, changed := e.login.after(e.signIns), e.changed
		e.mu.Unlock()
		if digest == nil {
			select {
			case <-changed:
			case <-ctx.Done():
			case <-time.After(rereadEvery):
				e.login.reread()
			}
			continue
		}
		answered := e.expect()
		err := conn.AddAuth("digest", digest)
		answered()
		if err != nil {
			kit.Sleep(ctx, minRedial)
			continue
		}
		e.change(func() { e.signIns++ })
	}
}

func (e *ensemble) await(ctx context.Context) (*zk.Conn, error) {
	for ctx.Err() == nil {
		e.mu.Lock()
		conn, changed, refusal := e.conn, e.changed, e.refusal()
		ready := conn != nil && e.up && e.login.after(e.signIns) == nil
		e.mu.Unlock()
		if ready {
			return conn, nil
		}
		if err := cmp.Or(e.rollback.Err(), refusal); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-e.rollback.Context().Done():
		case <-ctx.Done():
		case <-e.tasks.Context().Done():
			return nil, kit.ErrClosed
		}
	}
	return nil, ctx.Err()
}

// refusal is an error if every server has definitely refused us. It needs e.mu.
func (e *ensemble) refusal() (err error) {
	for _, addr := range e.addrs {
		if err = e.failures[addr]; !backend.IsPermanent(err) {
			return nil
		}
	}
	return err
}

func (e *ensemble) failure() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, addr := range e.addrs {
		if err := e.failures[addr]; err != nil && !backend.IsPermanent(err) {
			return err
		}
	}
	return nil
}

func (e *ensemble) timeout() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.hello.timeout
}

func (e *ensemble) standalone() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.up && e.socket.standalone.Load()
}

func (e *ensemble) leastSilence() time.Duration { return promptAnswer(e.timeout()) }

func (e *ensemble) greeted() (int64, time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.hello.session, e.hello.sent
}

func (e *ensemble) warnings() []backend.Warning {
	granted := e.timeout()
	if granted >= e.asked {
		return nil
	}
	return []backend.Warning{{
		Problem: fmt.Sprintf("the server cut the session timeout from %v to %v, so an outage of %v can end a lease whatever its TTL", e.asked, granted, (granted / 3).Round(time.Millisecond)),
		Fix:     fmt.Sprintf("raise the server's maxSessionTimeout to %d, or accept it with session_timeout=%v", e.asked.Milliseconds(), granted),
	}}
}

// hosts gives the driver each address in turn, unresolved.
type hosts struct {
	ctx context.Context
	e   *ensemble
}

func (hosts) Init([]string) error { return nil }
func (hosts) Connected()          {}
func (h hosts) Len() int          { return len(h.e.addrs) }

// Next reports the end of a round only when closing. The driver then sleeps, and
// that is the one place where it notices having been closed.
func (h hosts) Next() (addr string, endOfRound bool) {
	h.e.mu.Lock()
	defer h.e.mu.Unlock()
	addr, h.e.next = h.e.addrs[h.e.next], (h.e.next+1)%len(h.e.addrs)
	return addr, h.ctx.Err() != nil
}

type silent struct{}

func (silent) Printf(string, ...any) {}
