package servers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
)

var busPort = regexp.MustCompile(`@\d+`)

// LeaveClusterBus restarts a node of a Cluster so that it and the others hear nothing of one
// another. It does not notice, and goes on serving its clients.
func (n *Node) LeaveClusterBus(ctx context.Context) error {
	own, ownErr := n.d.reserve()
	closed, closedErr := n.d.reserve()
	if err := errors.Join(ownErr, closedErr, n.Kill()); err != nil {
		return err
	}
	file := filepath.Join(n.DataFolder(), "nodes.conf")
	nodes, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := os.WriteFile(file, busPort.ReplaceAll(nodes, []byte("@"+port(closed))), 0o600); err != nil {
		return err
	}
	n.args = append(n.args, "--cluster-port", port(own), "--cluster-node-timeout", "3600000")
	return n.Start(ctx)
}
