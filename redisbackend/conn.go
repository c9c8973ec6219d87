package redisbackend

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/anylock/anylock/backend/kit"
)

// errHungUp is what a call gets, before it sends anything, on a connection that has ended.
var errHungUp = errors.New("the server has closed the connection")

// conn is one connection, with a driver client of its own. The driver's calls ignore
// cancellation, so a call is ended by closing the socket under it.
type conn struct {
	client *redis.Client
	socket net.Conn
	dialed time.Time
	// loggedIn is set once the driver has shaken hands, which it does at the first call.
	loggedIn atomic.Bool
	// detach undoes the tie to the life of its server.
	detach func() bool
}

// dial opens a socket as like says. The connection ends with life at the latest.
func dial(ctx, life context.Context, like *redis.Options) (*conn, error) {
	socket, err := like.Dialer(ctx, like.Network, like.Addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, dialed: time.Now()}
	var taken atomic.Bool
	c.client = redis.NewClient(&redis.Options{
		Network: like.Network, Addr: like.Addr, DB: like.DB, Protocol: like.Protocol, ClientName: like.ClientName,
		Username: like.Username, Password: like.Password, AuthEmptyPassword: like.AuthEmptyPassword,
		CredentialsProvider:          like.CredentialsProvider,
		CredentialsProviderContext:   like.CredentialsProviderContext,
		StreamingCredentialsProvider: like.StreamingCredentialsProvider,
		ReadBufferSize:               like.ReadBufferSize, WriteBufferSize: like.WriteBufferSize,
		// To name the library takes a round trip.
		IdentitySuffix: like.IdentitySuffix, DisableIdentity: like.DisableIdentity || like.IdentitySuffix == "",
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			if taken.Swap(true) {
				return hungUp{}, nil
			}
			return socket, nil
		},
		OnConnect: func(ctx context.Context, driverConn *redis.Conn) (err error) {
			if like.OnConnect != nil {
				err = like.OnConnect(ctx, driverConn)
			}
			c.loggedIn.Store(err == nil)
			return err
		},
		// The driver is to keep no time, retry nothing and open nothing else.
		ReadTimeout: -2, WriteTimeout: -2, ConnMaxIdleTime: -1, MaxRetries: -1, PoolSize: 1, PipelinePoolSize: -1,
		MaintNotificationsConfig: noMaintenance(),
	})
	c.detach = context.AfterFunc(life, c.abort)
	return c, nil
}

// noMaintenance turns off a handshake of Redis Enterprise's, which the driver
// would try on every connection.
func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone}
}

// greet logs in and sends greeting, which the server may refuse. If it fails, it closes c.
func (c *conn) greet(ctx context.Context, greeting redis.Cmder) error {
	fit, err := c.run(ctx, func(ctx context.Context, client *redis.Client) error { return client.Process(ctx, greeting) })
	if fit && c.loggedIn.Load() && !redis.IsAuthError(err) {
		return nil
	}
	c.close()
	if err == nil {
		return ctx.Err()
	}
	return err
}

// run calls f, and breaks the connection if ctx ends first. It reports whether c is fit for more.
func (c *conn) run(ctx context.Context, f func(context.Context, *redis.Client) error) (fit bool, err error) {
	stop := context.AfterFunc(ctx, c.abort)
	err = f(ctx, c.client)
	aborted := !stop()
	switch {
	case err == nil || isRefusal(err):
		return !aborted, err
	case errors.Is(context.Cause(ctx), kit.ErrSilent):
		return false, kit.ErrSilent
	case aborted:
		return false, ctx.Err()
	}
	return false, err
}

func (c *conn) abort() {
	socket := c.socket
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn() // its own Close would write first
	}
	_ = socket.Close()
}

func (c *conn) close() {
	c.detach()
	c.abort()
	_ = c.client.Close()
}

// hungUp is what the driver gets in place of a second socket. Given an error, it would log to stderr.
type hungUp struct{}

func (hungUp) Read([]byte) (int, error)         { return 0, errHungUp }
func (hungUp) Write([]byte) (int, error)        { return 0, errHungUp }
func (hungUp) Close() error                     { return nil }
func (hungUp) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (hungUp) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (hungUp) SetDeadline(time.Time) error      { return nil }
func (hungUp) SetReadDeadline(time.Time) error  { return nil }
func (hungUp) SetWriteDeadline(time.Time) error { return nil }
