package servers

import (
	"context"
	"errors"
	"fmt"
)

// Leader waits until a node leads an etcd, ZooKeeper, NATS or Sentinel deployment, and returns
// it. It passes over nodes that are down or frozen, and isolated etcd and ZooKeeper members.
func (d *Deployment) Leader(ctx context.Context) (leader *Node, err error) {
	if d.leader == nil {
		return nil, errors.New("servers: this deployment has no leader")
	}
	err = poll(ctx, func(ctx context.Context) (err error) {
		leader, err = d.leader(ctx)
		return err
	})
	return leader, err
}

// findNode returns the first answering node that passes the test.
func (d *Deployment) findNode(ctx context.Context, test func(context.Context, *Node) error) (*Node, error) {
	errs := []error{errors.New("no node leads")}
	for _, n := range d.Nodes {
		if !n.answers() {
			continue
		}
		err := test(ctx, n)
		if err == nil {
			return n, nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", n, err))
	}
	return nil, errors.Join(errs...)
}

// electedLeader finds the leader of a store whose nodes say so themselves. An isolated
// one goes on saying so for a while.
func (d *Deployment) electedLeader(leads func(context.Context, *Node) error) func(context.Context) (*Node, error) {
	return func(ctx context.Context) (*Node, error) {
		return d.findNode(ctx, func(ctx context.Context, n *Node) error {
			if n.isolated.Load() {
				return errors.New("isolated")
			}
			return leads(ctx, n)
		})
	}
}
