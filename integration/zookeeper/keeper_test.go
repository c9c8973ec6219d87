package zookeeper_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
)

// keeper runs no ClickHouse Keeper. It gives ZooKeeper the sign by which that is known: a
// built-in node at Keeper's path. One that somebody has created there is no such sign.
func (s server) keeper(t *testing.T) {
	c := openThrough(t, s.URL, func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return renamed{conn}, err
	})
	_, lockErr := c.Lock(t.Context(), "keeper")
	_, checkErr := c.Check(t.Context())
	for _, err := range []error{lockErr, checkErr, c.Ping(t.Context())} {
		wantError(t, err, anylock.ErrInvalid, "ClickHouse Keeper", "not supported")
	}

	s.create(t, "/keeper", "", zk.FlagPersistent)
	s.create(t, "/keeper/api_version", "2", zk.FlagPersistent)
	lock(t, open(t, s.URL), "keeper")
}

// renamed asks for one of ZooKeeper's built-in nodes in place of Keeper's.
type renamed struct{ net.Conn }

func (c renamed) Write(packet []byte) (int, error) {
	sized := func(text string) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
	}
	body := bytes.Replace(packet[4:], sized("/keeper/api_version"), sized("/zookeeper/quota"), 1)
	_, err := c.Conn.Write(sized(string(body)))
	return len(packet), err
}
