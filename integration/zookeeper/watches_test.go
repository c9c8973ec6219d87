package zookeeper_test

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// watchesRenewedFirst guards against a data race in the driver. On a new socket it
// reads its last zxid to renew the watches, and the reply to a request that got
// ahead of that writes it.
func (s server) watchesRenewedFirst(t *testing.T) {
	link := newLink(t)
	var renewals, overtaken atomic.Int32
	c := openThrough(t, s.URL+"?ttl=1m", func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialled := time.Now()
		conn, err := link.Dial(ctx, network, addr)
		var first time.Duration // when the first request left
		return &tap{Conn: conn, sent: func(opcode uint32) {
			const setWatches, heldBack = 101, 50 * time.Millisecond
			if opcode == setWatches {
				renewals.Add(1)
				if 0 < first && first < heldBack {
					overtaken.Add(1)
				}
			} else if first == 0 {
				first = time.Since(dialled)
			}
		}}, err
	})
	l := lock(t, open(t, s.URL), "watched")
	done := queue(t, c, "watched")
	eventually(t, "the watch has been renewed on 40 sockets", func() bool {
		link.Cut()
		link.Heal()
		var pings sync.WaitGroup
		for range 8 {
			pings.Go(func() { _ = c.Ping(t.Context()) })
		}
		pings.Wait()
		return renewals.Load() >= 40
	})
	if n := overtaken.Load(); n > 0 {
		t.Errorf("on %d sockets a request left ahead of the watches", n)
	}
	must(t, l.Unlock(t.Context()))
	granted(t, done)
}

// tap reports the opcode of each write after the handshake.
type tap struct {
	net.Conn
	sent    func(opcode uint32)
	greeted bool
}

func (c *tap) Write(packet []byte) (int, error) {
	if c.greeted {
		c.sent(binary.BigEndian.Uint32(packet[8:]))
	}
	c.greeted = true
	return c.Conn.Write(packet)
}
