package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// Isolate cuts the node's links to its peers. Clients still reach it.
//
// On etcd, ZooKeeper and NATS the links fall silent, as in a partition. Redis passes real
// addresses around, so no proxy would stay in the way. There Isolate ends replication
// between the node and its present primary or replicas, by Redis's own means, and
// sentinels and the cluster bus still reach the node.
func (n *Node) Isolate() error { return n.setIsolated(true) }

// Rejoin restores the links that Isolate cut. It does not wait for the node to catch up.
func (n *Node) Rejoin() error { return n.setIsolated(false) }

func (n *Node) setIsolated(isolated bool) error {
	d := n.d
	if d.partition == nil || !slices.Contains(d.Nodes, n) {
		return fmt.Errorf("%s has no links to cut", n)
	}
	d.partitioning.Lock()
	defer d.partitioning.Unlock()
	n.isolated.Store(isolated)
	return d.partition()
}

// linkNodes makes a link from each node to each other one, for route to send the
// first's calls through.
func (d *Deployment) linkNodes(route func(from, to int, link *faultnet.Link) error) error {
	links := map[[2]*Node]*faultnet.Link{}
	for i, from := range d.Nodes {
		for j, to := range d.Nodes {
			if i == j {
				continue
			}
			link := faultnet.New()
			links[[2]*Node{from, to}] = link
			err := route(i, j, link)
			// The link closes first, since a relay may be stuck writing to it.
			d.cleanup = append(d.cleanup, func() error { link.Close(); return nil })
			if err != nil {
				return err
			}
		}
	}
	if len(links) == 0 {
		return nil
	}
	d.partition = func() error {
		for ends, link := range links {
			if ends[0].isolated.Load() || ends[1].isolated.Load() {
				link.Blackhole()
			} else {
				link.Heal()
			}
		}
		return nil
	}
	return nil
}

// A dialer has the signature of net.Dialer's DialContext.
type dialer func(ctx context.Context, network, addr string) (net.Conn, error)

// dialPatiently dials until the address listens or the context ends.
func dialPatiently(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	err = poll(ctx, func(ctx context.Context) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// relay listens until Close. For each caller it dials target and gives both
// connections to carry. It returns the address that it listens on.
func (d *Deployment) relay(network, addr string, dial dialer, target string, carry func(client, server net.Conn)) (string, error) {
	listener, err := net.Listen(network, addr)
	if err != nil {
		return "", err
	}
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() {
				defer client.Close()
				ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
				defer cancel()
				if server, err := dial(ctx, "tcp", target); err == nil {
					defer server.Close()
					carry(client, server)
				}
			})
		}
	})
	d.cleanup = append(d.cleanup, func() error {
		defer relays.Wait() // the servers are dead, so every connection ends
		return listener.Close()
	})
	return listener.Addr().String(), nil
}

// splice copies both ways until either end hangs up.
func splice(a, b net.Conn) {
	var both sync.WaitGroup
	for _, ends := range [][2]net.Conn{{a, b}, {b, a}} {
		both.Go(func() {
			_, _ = io.Copy(ends[0], ends[1])
			_ = errors.Join(a.Close(), b.Close())
		})
	}
	both.Wait()
}
