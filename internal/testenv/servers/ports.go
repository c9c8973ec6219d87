package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the range that Linux gives to outgoing connections, one of
// which could otherwise take a server's port while it restarts.
const firstPort, endPort = 12000, 32768

// reserve returns a free loopback address that is the deployment's until Close.
//
// The reservation is a UDP socket with the same number: every process that uses
// this package respects it, whatever its user, and it ends with its owner.
func (d *Deployment) reserve() (addr string, err error) {
	for range 1000 {
		port := firstPort + rand.IntN(endPort-firstPort)
		addr = net.JoinHostPort(loopback, strconv.Itoa(port))
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp4", addr); err != nil {
			continue
		}
		if err = probePort(port); err == nil {
			d.cleanup = append(d.cleanup, reservation.Close)
			return addr, nil
		}
		_ = reservation.Close()
	}
	return "", fmt.Errorf("no free port: %w", err)
}
