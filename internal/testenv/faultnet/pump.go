package faultnet

import (
	"net"
	"sync"
	"time"
)

// linger is how long a server has to act on a client's last bytes and hang up.
const linger = 2 * time.Second

func (l *Link) accept(listener net.Listener, target string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l.pumps.Go(func() { l.serve(client, target) })
	}
}

func (l *Link) serve(client net.Conn, target string) {
	defer client.Close()
	l.mu.Lock()
	cut := l.cut
	l.mu.Unlock()
	if cut {
		return
	}
	server, err := net.DialTimeout("tcp", target, linger)
	if err != nil {
		return
	}
	c := &conn{client: client, server: server, lastUsed: time.Now()}
	l.change(func() {
		l.conns[c] = struct{}{}
		if l.cut {
			l.drop(c)
		}
	})

	var both sync.WaitGroup
	both.Go(func() {
		l.pump(c, requests, client, server)
		// A full close could make the server discard requests that it has not read.
		if tcp, ok := server.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
		_ = server.SetReadDeadline(time.Now().Add(linger))
	})
	l.pump(c, replies, server, client)
	_ = client.Close()
	both.Wait()
	l.change(func() { l.drop(c) })
}

// pump copies one direction until its source ends. The end is held back like
// any other traffic.
func (l *Link) pump(c *conn, dir direction, from, to net.Conn) {
	buf, line := make([]byte, 32<<10), delayLine{to: to}
	defer line.flush()
	for {
		n, err := from.Read(buf)
		delay, forgotten := l.use(c)
		if forgotten && err != nil {
			l.awaitDrop(c)
			return
		}
		if forgotten {
			continue
		}
		rest := buf[:n]
		if n > 1 && l.clips(dir) {
			line.write(rest[:n-1], delay)
			rest = rest[n-1:]
		}
		if !l.pass(c, dir, len(rest)) {
			return
		}
		line.write(rest, delay)
		if err != nil {
			return
		}
	}
}

// use notes traffic on c, and says what is to become of it.
func (l *Link) use(c *conn) (delay time.Duration, forgotten bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.maxIdle > 0 && time.Since(c.lastUsed) > l.maxIdle {
		c.forgotten = true
	}
	c.lastUsed = time.Now()
	return l.delay, c.forgotten
}

func (l *Link) awaitDrop(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !c.dead {
		l.changed.Wait()
	}
}

func (l *Link) clips(dir direction) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clipping && l.holding[dir]
}

// pass waits until n bytes may go on, and reports whether the connection lives.
func (l *Link) pass(c *conn, dir direction, n int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holding[dir] {
		l.held[dir] += n
	}
	for !c.dead && (l.holding[dir] || c.stranded) {
		l.changed.Wait()
	}
	return !c.dead
}

func (l *Link) drop(c *conn) {
	c.dead = true
	_ = c.client.Close()
	_ = c.server.Close()
	delete(l.conns, c)
}
