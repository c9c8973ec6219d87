package bench

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// dialer makes one client's connections, and counts those over TCP that are open.
type dialer struct {
	link *faultnet.Link // nil if no delay is added
	open atomic.Int64
}

func (d *dialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dial := new(net.Dialer).DialContext
	if d.link != nil && network != "unix" {
		dial = d.link.Dial
	}
	conn, err := dial(ctx, network, addr)
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn, err
	}
	d.open.Add(1)
	return &countedConn{tcp, sync.OnceFunc(func() { d.open.Add(-1) })}, nil
}

// countedConn keeps the methods of a TCPConn, through which drivers check a connection.
type countedConn struct {
	*net.TCPConn
	closed func()
}

func (c *countedConn) Close() error {
	c.closed()
	return c.TCPConn.Close()
}
