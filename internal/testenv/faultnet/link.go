// Package faultnet is a TCP proxy that fails on demand.
package faultnet

import (
	"context"
	"net"
	"sync"
	"time"
)

// Link stands between one side and any number of servers, and fails for all of
// them at once. It starts healthy.
type Link struct {
	pumps sync.WaitGroup

	mu        sync.Mutex
	changed   *sync.Cond
	listeners map[string]net.Listener // by target
	conns     map[*conn]struct{}
	cut       bool
	closed    bool
	holding   [2]bool // by direction
	clipping  bool    // of a reply that is held back, all but the last byte goes on
	held      [2]int  // bytes that have been held back since the last fault began
	delay     time.Duration
	maxIdle   time.Duration // zero for no limit
}

type direction int

const (
	requests direction = iota
	replies
)

// conn is one proxied connection. Its flags are guarded by Link.mu.
type conn struct {
	client, server net.Conn
	stranded       bool // the client's end is closed, and its last bytes wait for Deliver
	forgotten      bool // nothing passes any more, not even the other end's closing
	dead           bool
	lastUsed       time.Time
}

// New returns a healthy link.
func New() *Link {
	l := &Link{listeners: map[string]net.Listener{}, conns: map[*conn]struct{}{}}
	l.changed = sync.NewCond(&l.mu)
	return l
}

// Listen returns a loopback address that leads through the link to target.
func (l *Link) Listen(target string) (addr string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return "", net.ErrClosed
	}
	listener := l.listeners[target]
	if listener == nil {
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return "", err
		}
		l.listeners[target] = listener
		l.pumps.Go(func() { l.accept(listener, target) })
	}
	return listener.Addr().String(), nil
}

// Dial connects to target through the link.
func (l *Link) Dial(ctx context.Context, _, target string) (net.Conn, error) {
	addr, err := l.Listen(target)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// Cut closes every connection, losing what was held back, and closes new ones
// at once until Heal.
func (l *Link) Cut() {
	l.change(func() {
		l.cut = true
		for c := range l.conns {
			l.drop(c)
		}
	})
}

// Blackhole holds back all traffic until Heal, as TCP does when packets are lost.
func (l *Link) Blackhole() { l.hold(true, true) }

// HoldRequests holds back what clients send, until Heal.
func (l *Link) HoldRequests() { l.hold(true, false) }

// HoldReplies holds back what servers send, until Heal.
func (l *Link) HoldReplies() { l.hold(false, true) }

// ClipReplies is HoldReplies from within each connection's next reply: its last
// byte is the first to be held back.
func (l *Link) ClipReplies() {
	l.change(func() { l.holding, l.held, l.clipping = [2]bool{replies: true}, [2]int{}, true })
}

// Delay makes all that is sent from now on take d longer, each way. Heal leaves it so.
func (l *Link) Delay(d time.Duration) { l.change(func() { l.delay = d }) }

// Forget does to every connection what a NAT or a balancer does to an idle one: nothing
// passes any more, and neither end is told. New connections work.
func (l *Link) Forget() {
	l.change(func() {
		for c := range l.conns {
			c.forgotten = true
		}
	})
}

// ForgetIdle forgets, from now on, each connection that carries nothing for d.
func (l *Link) ForgetIdle(d time.Duration) { l.change(func() { l.maxIdle = d }) }

// Held reports whether the current fault has held anything back.
func (l *Link) Held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held != [2]int{}
}

// Connections returns how many are open, and not forgotten.
func (l *Link) Connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	open := 0
	for c := range l.conns {
		if !c.forgotten {
			open++
		}
	}
	return open
}

// Strand closes the client's end of every connection and heals the link. The
// requests that were held back reach their servers only at Deliver, so whatever
// the client does next overtakes them.
func (l *Link) Strand() {
	l.change(func() {
		for c := range l.conns {
			c.stranded = true
			_ = c.client.Close()
		}
		l.holding = [2]bool{}
	})
}

// Deliver lets stranded requests arrive.
func (l *Link) Deliver() {
	l.change(func() {
		for c := range l.conns {
			c.stranded = false
		}
	})
}

// Heal ends a cut, and passes on what was held back.
func (l *Link) Heal() {
	l.change(func() { l.cut, l.holding = false, [2]bool{} })
}

// Close ends the link and its goroutines.
func (l *Link) Close() {
	l.change(func() {
		l.closed = true
		for _, listener := range l.listeners {
			_ = listener.Close()
		}
	})
	l.Cut()
	l.pumps.Wait()
}

func (l *Link) hold(holdRequests, holdReplies bool) {
	l.change(func() { l.holding, l.held, l.clipping = [2]bool{holdRequests, holdReplies}, [2]int{}, false })
}

func (l *Link) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	l.changed.Broadcast()
}
