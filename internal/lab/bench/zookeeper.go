package bench

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

// removeZooKeeperNamespace deletes the namespace's node, which is persistent, and which
// the adapter never deletes since it may carry an administrator's ACL.
func removeZooKeeperNamespace(u backend.URL) error {
	config, err := u.TLS(u.Scheme == "zks")
	if err != nil {
		return err
	}
	dial := func(network, addr string, timeout time.Duration) (net.Conn, error) {
		if config == nil {
			return net.DialTimeout(network, addr, timeout)
		}
		return tls.DialWithDialer(&net.Dialer{Timeout: timeout}, network, addr, config)
	}
	conn, _, err := zk.Connect(u.Addrs("2181"), overtime, zk.WithDialer(dial), zk.WithHostProvider(&hosts{}), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return err
	}
	defer conn.Close()
	watchdog := time.AfterFunc(overtime, conn.Close)
	defer watchdog.Stop()

	if u.User != "" {
		err = conn.AddAuth("digest", []byte(u.User+":"+u.Password))
	}
	node := u.Path + "/" + u.Namespace
	if err == nil {
		err = removeTree(conn, node, watchdog)
	}
	if err != nil {
		return fmt.Errorf("the node %s is left: %w", node, err)
	}
	return nil
}

// removeTree puts watchdog off at each answer, since a load can leave many nodes.
func removeTree(conn *zk.Conn, node string, watchdog *time.Timer) error {
	children, _, err := conn.Children(node)
	if err == nil {
		watchdog.Reset(overtime)
	}
	for _, child := range children {
		err = errors.Join(err, removeTree(conn, node+"/"+child, watchdog))
	}
	if err == nil {
		err = conn.Delete(node, -1)
	}
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}

// hosts keeps the servers' names, which their certificates are for. The driver's own
// list has only their addresses.
type hosts struct {
	names []string
	dials int
}

func (h *hosts) Init(names []string) error { h.names = names; return nil }
func (h *hosts) Len() int                  { return len(h.names) }
func (h *hosts) Connected()                {}

func (h *hosts) Next() (name string, triedAll bool) {
	h.dials++
	return h.names[h.dials%len(h.names)], h.dials > len(h.names)
}
