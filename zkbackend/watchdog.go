package zkbackend

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

// watched is what a watchdog needs of a transport.
type watched interface {
	timeout() time.Duration
	// leastSilence is how long an answer may be due before the socket is in doubt.
	leastSilence() time.Duration
	// heard returns a number that changes when the server is heard, and whether there is a socket to hear it on.
	heard() (count int64, connected bool)
	servers() []string
	// dialServer makes a connection apart from the session's.
	dialServer(ctx context.Context, addr string) (net.Conn, error)
	// moveTo cuts the socket. The driver then takes the session elsewhere: if it can be told, to addr.
	moveTo(addr string)
}

// watchdog moves a session off a socket that has died in silence, or a server that has frozen.
//
// Silence alone does not show that. A link may have turned slow, and a reconnection would then
// take more round trips than a lease has left. So the socket is cut only if, while it stays
// silent, some server answers on a new connection.
type watchdog struct {
	target  watched
	owed    atomic.Int64  // answers that are due
	answers atomic.Int64  // that have come
	latency atomic.Int64  // of the last
	owing   chan struct{} // wakes run
}

func newWatchdog(target watched, tasks *kit.Tasks) *watchdog {
	w := &watchdog{target: target, owing: make(chan struct{}, 1)}
	tasks.Go(func() { w.run(tasks.Context()) })
	return w
}

// expect notes that an answer is due, until answered is called.
func (w *watchdog) expect() (answered func()) {
	asked := time.Now()
	if w.owed.Add(1) == 1 {
		select {
		case w.owing <- struct{}{}:
		default:
		}
	}
	return func() {
		w.latency.Store(int64(time.Since(asked)))
		w.answers.Add(1)
		w.owed.Add(-1)
	}
}

func (w *watchdog) run(ctx context.Context) {
	for ctx.Err() == nil {
		if w.owed.Load() == 0 {
			select {
			case <-w.owing:
			case <-ctx.Done():
			}
		}
		w.watch(ctx)
	}
}

// watch returns when the server has been heard, or the socket has been cut.
func (w *watchdog) watch(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var probes sync.WaitGroup
	defer probes.Wait()
	defer cancel()

	answers := w.answers.Load()
	before, wasConnected := w.target.heard()
	silent := func() bool {
		count, connected := w.target.heard()
		return wasConnected && connected && count == before && w.answers.Load() == answers && w.owed.Load() > 0
	}
	least := promptAnswer(w.target.timeout())
	// On a link that is known to be slow, not every call is to cost a round of probes.
	doubt := time.Now().Add(max(w.target.leastSilence(), min(2*time.Duration(w.latency.Load()), time.Second)))
	for kit.Sleep(ctx, least/8) && silent() {
		if time.Now().After(doubt) {
			break
		}
	}
	if ctx.Err() != nil || !silent() {
		return
	}

	servers := w.target.servers()
	found := make(chan string, len(servers))
	for _, addr := range servers {
		probes.Go(func() {
			if w.reach(ctx, addr, least) {
				found <- addr
			}
		})
	}
	// A server that resumes answers both at once, so the socket has until the next look.
	var better string
	for kit.Sleep(ctx, least/16) && silent() {
		if better != "" {
			w.target.moveTo(better)
			return
		}
		select {
		case better = <-found:
		default:
		}
	}
}

// promptAnswer is how long a server that is well may take, in a session with timeout.
func promptAnswer(timeout time.Duration) time.Duration {
	return min(max(timeout/24, 250*time.Millisecond), 500*time.Millisecond)
}

// reach tries a server until it grants a session, or ctx ends.
func (w *watchdog) reach(ctx context.Context, addr string, limit time.Duration) bool {
	for ; ctx.Err() == nil; kit.Sleep(ctx, maxRedial) {
		try, cancel := context.WithTimeout(ctx, limit)
		granted := w.grantsSession(try, addr)
		if try.Err() != nil {
			limit *= 2
		}
		cancel()
		if granted {
			return true
		}
	}
	return false
}

// grantsSession opens a session and closes it. That takes a write, so the server is in touch with a majority.
func (w *watchdog) grantsSession(ctx context.Context, addr string) bool {
	conn, err := w.target.dialServer(ctx, addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	// After the length: the protocol's version, the last zxid, the timeout, the session and its password.
	// The server raises a timeout of 1 ms to its least.
	const passwordLength = 16
	hello := packet(0, 0, 0, 1, 0, 0, passwordLength, 0, 0, 0, 0)
	if _, err := conn.Write(hello); err != nil {
		return false
	}
	reply := make([]byte, 20) // as far as the session: see readHandshake
	if _, err := io.ReadFull(conn, reply); err != nil {
		return false
	}
	_, _ = conn.Write(packet(1, opClose))
	return binary.BigEndian.Uint64(reply[12:]) != 0
}

func packet(words ...int32) []byte {
	p := binary.BigEndian.AppendUint32(nil, uint32(4*len(words)))
	for _, word := range words {
		p = binary.BigEndian.AppendUint32(p, uint32(word))
	}
	return p
}
