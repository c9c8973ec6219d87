package redisbackend

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialer connects with dial, and adds TLS if there is a config.
func dialer(dial dialFunc, config *tls.Config) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return failedConn{err}, nil
		}
		if config == nil {
			return conn, nil
		}
		config := config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(addr)
		return tls.Client(conn, config), nil
	}
}

// failedConn reports a failed dial at its first use. Told at once, the driver
// would log to stderr, and after a few failures try only once a second, which
// can outlast a lease that the outage itself would have spared.
type failedConn struct{ err error }

func (c failedConn) Read([]byte) (int, error)       { return 0, c.err }
func (c failedConn) Write([]byte) (int, error)      { return 0, c.err }
func (failedConn) Close() error                     { return nil }
func (failedConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (failedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (failedConn) SetDeadline(time.Time) error      { return nil }
func (failedConn) SetReadDeadline(time.Time) error  { return nil }
func (failedConn) SetWriteDeadline(time.Time) error { return nil }
