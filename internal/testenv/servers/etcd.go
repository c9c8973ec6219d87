package servers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// Etcd starts one etcd member. With a Password, the user root has it too.
func Etcd(ctx context.Context, o Options) (*Deployment, error) { return startEtcd(ctx, o, 1) }

// EtcdCluster starts three etcd members.
func EtcdCluster(ctx context.Context, o Options) (*Deployment, error) { return startEtcd(ctx, o, 3) }

func startEtcd(ctx context.Context, o Options, size int) (*Deployment, error) {
	if o.Password != "" {
		o.User = cmp.Or(o.User, "root")
	}
	return deploy(o, func(d *Deployment) error {
		peers := make([]string, size)
		for i := range size {
			n, err := d.newNode("etcd", "etcd")
			if err != nil {
				return err
			}
			d.Nodes = append(d.Nodes, n)
			if peers[i], err = d.reserve(); err != nil {
				return err
			}
		}
		for i, n := range d.Nodes {
			n.configureEtcd(i, peers[i])
		}
		if err := d.linkEtcd(peers); err != nil {
			return err
		}
		if o.Password != "" {
			d.Nodes[0].secure = d.Nodes[0].enableEtcdAuth
		}
		d.leader = d.electedLeader(func(ctx context.Context, n *Node) error {
			return n.etcdExpect(ctx, "\netcd_server_is_leader 1", "/metrics", nil)
		})
		d.setURL(url.URL{Scheme: d.ifTLS("etcds", "etcd")}, d.Nodes...)
		return d.Start(ctx)
	})
}

// etcdSocket names the Unix socket by which the others know member i.
//
// All members must use the same address for a peer, so a TCP proxy could not tell who
// is calling. But this name is relative, and leads elsewhere from each member's folder.
func etcdSocket(i int) string { return fmt.Sprintf("m%d:0", i) }

// linkEtcd leads each member's sockets to the addresses where its peers listen.
func (d *Deployment) linkEtcd(peers []string) error {
	return d.linkNodes(func(from, to int, link *faultnet.Link) error {
		_, err := d.relay("unix", d.Nodes[from].path(etcdSocket(to)), link.Dial, peers[to], splice)
		return err
	})
}

// configureEtcd makes the node member i, which listens for its peers on listen.
func (n *Node) configureEtcd(i int, listen string) {
	d := n.d
	members := make([]string, len(d.Nodes))
	for j := range members {
		members[j] = fmt.Sprintf("m%d=unix://%s", j, etcdSocket(j))
	}
	n.args = []string{
		fmt.Sprintf("--name=m%d", i), "--data-dir=" + n.DataFolder(), "--logger=zap",
		"--listen-client-urls=" + n.etcdURL(), "--advertise-client-urls=" + n.etcdURL(),
		"--listen-peer-urls=http://" + listen, "--initial-advertise-peer-urls=unix://" + etcdSocket(i),
		"--initial-cluster=" + strings.Join(members, ","),
		"--bcrypt-cost=4",
	}
	if d.opts.TLS {
		n.args = append(n.args, "--cert-file="+d.path("server.crt"), "--key-file="+d.path("server.key"))
	}
	if d.opts.ClientCerts {
		n.args = append(n.args, "--client-cert-auth", "--trusted-ca-file="+d.CAFile)
	}
	n.args = append(n.args, d.opts.Args...)
	n.ready = func(ctx context.Context) error { return n.etcdExpect(ctx, `"health":"true"`, "/health", nil) }
	// A member listens before it has asked its peers whether it may start, and answers them after.
	n.booted = func(ctx context.Context) error {
		return n.expectHTTP(ctx, "etcdserver", "http://"+listen+"/version", nil)
	}
}

func (n *Node) enableEtcdAuth(ctx context.Context) error {
	type call struct {
		path string
		body map[string]string
	}
	o := n.d.opts
	addUser := func(name string) []call {
		return []call{
			{"user/add", map[string]string{"name": name, "password": o.Password}},
			{"user/grant", map[string]string{"user": name, "role": "root"}},
		}
	}
	calls := append([]call{{"role/add", map[string]string{"name": "root"}}}, addUser("root")...)
	if o.User != "root" {
		calls = append(calls, addUser(o.User)...)
	}
	for _, c := range append(calls, call{"enable", map[string]string{}}) {
		body, err := json.Marshal(c.body)
		if err != nil {
			return err
		}
		if err := n.etcdExpect(ctx, `"header"`, "/v3/auth/"+c.path, body); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) etcdURL() string { return n.d.ifTLS("https://", "http://") + n.Addr }

// etcdExpect gets the path, or posts a body to it, and fails unless the reply contains want.
func (n *Node) etcdExpect(ctx context.Context, want, path string, body []byte) error {
	return n.expectHTTP(ctx, want, n.etcdURL()+path, body)
}
