// Package sockets lets an adapter close every socket of a driver at once, whatever the driver is doing.
package sockets

import (
	"context"
	"net"
)

// A Dial has the signature of net.Dialer's DialContext.
type Dial = func(ctx context.Context, network, addr string) (net.Conn, error)

// Group returns a Dial that goes through dial, which may be nil. closeAll closes what that has
// opened, and whatever it opens later.
func Group(dial Dial) (_ Dial, closeAll func()) {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	open, closeAll := context.WithCancel(context.Background())
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(open, cancel)()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &socket{conn, context.AfterFunc(open, func() { _ = conn.Close() })}, nil
	}, closeAll
}

type socket struct {
	net.Conn
	leaveGroup func() bool
}

func (s *socket) Close() error {
	s.leaveGroup()
	return s.Conn.Close()
}
