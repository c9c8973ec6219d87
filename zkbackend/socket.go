package zkbackend

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// handshake is what a server said on being greeted, which the driver keeps to itself.
type handshake struct {
	session int64
	timeout time.Duration
	sent    time.Time
	took    time.Duration
}

// socket is a connection to one server. It listens in on the handshake and the replies.
type socket struct {
	net.Conn
	raw      net.Conn // beneath TLS
	e        *ensemble
	addr     string
	dialled  time.Time
	deadline *time.Timer // for the handshake
	stop     func() bool // keeps the backend's closing from cutting the socket
	greeting io.Reader   // the handshake's reply, once it has been read

	// These are for noticing a store that has gone back.
	seenBefore int64        // the highest zxid from before the dial
	firstMulti atomic.Int32 // its xid, once it has been sent
	standalone atomic.Bool  // its answer has shown a server that has no ensemble
	header     []byte       // of the reply that is being read
	bodyLeft   int

	writing sync.Mutex
	holding bool // see watchesFirst
	held    []byte
}

// handshakeTimeout doubles with each round of servers that ran out of it, as they may be
// slow and not frozen. It starts from what the last handshake took. It needs e.mu.
func (e *ensemble) handshakeTimeout() time.Duration {
	first := min(max(e.hello.timeout/12, 2*e.hello.took, 250*time.Millisecond), time.Second)
	return first << min(e.silences/len(e.addrs), 4)
}

func (e *ensemble) connect(ctx context.Context, addr string) (net.Conn, error) {
	e.mu.Lock()
	var wait time.Duration
	if e.refusal() != nil {
		wait = time.Second
	} else if e.dials%len(e.addrs) == 0 {
		wait = min(minRedial*time.Duration(e.dials/len(e.addrs)), maxRedial)
	}
	e.dials++
	timeout := e.handshakeTimeout()
	e.mu.Unlock()
	kit.Sleep(ctx, wait)
	e.login.reread()

	s := &socket{e: e, addr: addr, dialled: time.Now(), holding: e.watched.Load(), seenBefore: e.rollback.Highest()}
	dialing, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	raw, err := e.dial(dialing, "tcp", addr)
	if err != nil {
		return nil, e.failed(addr, err, dialing.Err() != nil)
	}
	s.Conn, s.raw = e.secure(raw, addr), raw
	if _, secured := s.Conn.(*tls.Conn); secured {
		timeout *= 4 // Its handshake takes more round trips, and on a cold JVM real work.
	}
	s.deadline = time.AfterFunc(timeout, func() { _ = raw.Close() })
	s.stop = context.AfterFunc(ctx, func() { _ = raw.Close() })
	e.change(func() { e.socket = s })
	return s, nil
}

// failed records why a server gave no session, and returns that.
func (e *ensemble) failed(addr string, err error, silent bool) error {
	var notTLS tls.RecordHeaderError
	switch {
	case silent:
		err = fmt.Errorf("%s did not answer", addr)
	case kit.IsCertificateError(err):
		err = kit.CertificateDenied(err)
	case errors.As(err, &notTLS):
		err = fmt.Errorf("%w: %s does not speak TLS; use zk:// without ca, cert or key", backend.ErrInvalid, addr)
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("%s hung up: it has no quorum or too many clients, or disagrees about TLS", addr)
	}
	e.change(func() {
		e.failures[addr] = err
		if silent {
			e.silences++
		}
	})
	return err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.greeting != nil {
		s.send(p)
	} else if n, err := s.Conn.Write(p); err != nil {
		return n, s.abandon(err)
	}
	return len(p), nil
}

// write leaves it to Read to report a socket that breaks after the handshake. The
// driver answers a request whose write failed twice, and if that request carries
// the credentials, it blocks for ever on the second answer.
func (s *socket) write(p []byte) {
	if _, err := s.Conn.Write(p); err != nil {
		_ = s.Close()
	}
}

func (s *socket) Read(p []byte) (int, error) {
	if s.greeting == nil {
		reply, err := s.readHandshake()
		if err != nil {
			return 0, s.abandon(err)
		}
		s.greeting = bytes.NewReader(reply)
	}
	if n, _ := s.greeting.Read(p); n > 0 {
		return n, nil
	}
	n, err := s.Conn.Read(p)
	s.scan(p[:n])
	s.e.reads.Add(1)
	return n, err
}

// Close skips TLS's farewell, which a frozen server could hold up.
func (s *socket) Close() error { return s.raw.Close() }

func (s *socket) abandon(err error) error {
	s.stop()
	silent := !s.deadline.Stop()
	if !silent {
		s.e.change(func() { s.e.turnedAway = true })
	}
	return s.e.failed(s.addr, err, silent)
}

// readHandshake returns the server's first packet: its length, the protocol's
// version, the timeout in milliseconds, the session's ID and its password.
func (s *socket) readHandshake() ([]byte, error) {
	const shortest, longest = 20, 256
	reply := make([]byte, 4, 4+longest)
	if _, err := io.ReadFull(s.Conn, reply); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(reply)
	if length < shortest || length > longest {
		return nil, fmt.Errorf("%w: %s is not a ZooKeeper server's client port, or wants zks://", backend.ErrInvalid, s.addr)
	}
	reply = reply[:4+length]
	if _, err := io.ReadFull(s.Conn, reply[4:]); err != nil {
		return nil, err
	}
	s.deadline.Stop()
	s.stop()

	hello := handshake{
		timeout: time.Duration(binary.BigEndian.Uint32(reply[8:])) * time.Millisecond,
		session: int64(binary.BigEndian.Uint64(reply[12:])),
		sent:    s.dialled,
		took:    time.Since(s.dialled),
	}
	if hello.session == 0 {
		// The session has expired. The driver dials again, and forgets this socket.
		_ = s.Close()
		return reply, nil
	}
	s.e.change(func() {
		s.e.hello, s.e.dials, s.e.silences, s.e.turnedAway = hello, 0, 0, false
		clear(s.e.failures)
	})
	return reply, nil
}

func (e *ensemble) heard() (count int64, connected bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.reads.Load(), e.up
}

func (e *ensemble) servers() []string { return e.addrs }

func (e *ensemble) dialServer(ctx context.Context, addr string) (net.Conn, error) {
	raw, err := e.dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return e.secure(raw, addr), nil
}

// secure returns raw itself if TLS is off.
func (e *ensemble) secure(raw net.Conn, addr string) net.Conn {
	config := e.tls()
	if config == nil {
		return raw
	}
	config.ServerName, _, _ = net.SplitHostPort(addr)
	return tls.Client(raw, config)
}

func (e *ensemble) moveTo(addr string) {
	e.mu.Lock()
	e.next = slices.Index(e.addrs, addr)
	e.mu.Unlock()
	e.hangUp()
}

func (e *ensemble) hangUp() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.socket != nil {
		_ = e.socket.Close()
	}
}
