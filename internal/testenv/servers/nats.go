package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// NATS starts one server with JetStream. Args are lines of its configuration.
func NATS(ctx context.Context, o Options) (*Deployment, error) { return startNATS(ctx, o, 1) }

// NATSCluster starts three. Its Leader is that of the bucket anylock.
func NATSCluster(ctx context.Context, o Options) (*Deployment, error) { return startNATS(ctx, o, 3) }

func startNATS(ctx context.Context, o Options, size int) (*Deployment, error) {
	if o.Password != "" {
		o.User = cmp.Or(o.User, "admin")
	}
	return deploy(o, func(d *Deployment) error {
		peers, routes := make([]string, size), make([][]string, size)
		for i := range size {
			n, err := d.newNode("nats", "nats-server")
			if err != nil {
				return err
			}
			d.Nodes = append(d.Nodes, n)
			if peers[i], err = d.reserve(); err != nil {
				return err
			}
		}
		err := d.linkNodes(func(from, to int, link *faultnet.Link) error {
			if from < to {
				return nil // a route carries both ways, and two would close each other for a while
			}
			addr, err := d.relay("tcp", loopback+":0", link.Dial, peers[to], splice)
			routes[from] = append(routes[from], "nats://"+addr)
			return err
		})
		for i, n := range d.Nodes {
			err = errors.Join(err, n.configureNATS(peers[i], routes[i]))
		}
		if err != nil {
			return err
		}
		d.leader = d.electedLeader(leadsNATS)
		d.setURL(url.URL{Scheme: d.ifTLS("natss", "nats")}, d.Nodes...)
		if err := d.Start(ctx); err != nil || o.Fresh {
			return err
		}
		return d.Age(ctx)
	})
}

func (n *Node) configureNATS(listen string, routes []string) error {
	d := n.d
	monitor, err := d.reserve()
	if err != nil {
		return err
	}
	lines := []string{
		"server_name: " + n.natsName(), "listen: " + n.Addr, "http: " + monitor,
		fmt.Sprintf("jetstream { store_dir: %q }", n.DataFolder()),
	}
	if len(d.Nodes) > 1 {
		// Peers that learn of each other would go round the links, so each advertises a port where nothing listens.
		nowhere, err := d.reserve()
		if err != nil {
			return err
		}
		routes = append(routes, "nats://"+listen) // JetStream wants one, and a server knows its own
		lines = append(lines, fmt.Sprintf("cluster { name: test, listen: %q, advertise: %q, no_advertise: true, routes: [%s] }",
			listen, nowhere, strings.Join(routes, ", ")))
	}
	if d.opts.TLS {
		lines = append(lines, fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: %v }",
			d.path("server.crt"), d.path("server.key"), d.CAFile, d.opts.ClientCerts))
	}
	if d.opts.Password != "" {
		lines = append(lines, fmt.Sprintf("authorization { user: %q, password: %q }", d.opts.User, d.opts.Password))
	}
	n.args = []string{"--config", n.path("nats.conf")}
	n.ready = func(ctx context.Context) error { return n.expectHTTP(ctx, `"ok"`, "http://"+monitor+"/healthz", nil) }
	return n.write("nats.conf", append(lines, d.opts.Args...)...)
}

func (n *Node) natsName() string { return "n" + port(n.Addr) }

// ConnectNATS returns a connection to the node, which is not made again if it breaks.
func (n *Node) ConnectNATS() (*nats.Conn, error) {
	options := []nats.Option{nats.NoReconnect(), nats.UserInfo(n.d.opts.User, n.d.opts.Password)}
	if n.d.tls != nil {
		options = append(options, nats.Secure(n.d.TLSConfig()))
	}
	return nats.Connect(n.Addr, options...)
}

func (n *Node) withJetStream(f func(jetstream.JetStream) error) error {
	nc, err := n.ConnectNATS()
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	return f(js)
}

func leadsNATS(ctx context.Context, n *Node) error {
	return n.withJetStream(func(js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, "KV_anylock")
		if err == nil && stream.CachedInfo().Cluster.Leader != n.natsName() {
			return errors.New("a follower")
		}
		return err
	})
}

// ageNATS makes the bucket anylock, with the marker of a quarantine that ended long ago.
func (d *Deployment) ageNATS(ctx context.Context) error {
	return d.Nodes[0].withJetStream(func(js jetstream.JetStream) error {
		bucket, err := js.KeyValue(ctx, "anylock")
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			bucket, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
				Bucket: "anylock", Replicas: len(d.Nodes),
				RePublish: &jetstream.RePublish{Source: "$KV.anylock.>", Destination: "anylock.anylock.>", HeadersOnly: true},
			})
		}
		if err != nil {
			return err
		}
		stream, err := js.Stream(ctx, "KV_anylock")
		if err != nil {
			return err
		}
		info, leader := stream.CachedInfo(), js.Conn().ConnectedServerId()
		if len(d.Nodes) > 1 {
			if info.Cluster.LeaderSince == nil {
				return errors.New("the bucket has no leader")
			}
			leader = fmt.Sprintf("%s/%d", info.Cluster.Leader, info.Cluster.LeaderSince.UnixNano())
		}
		_, err = bucket.PutString(ctx, "marker.=.=", fmt.Sprintf("anylock/1 1 100 empty %d/%s", info.Created.Unix(), leader))
		return err
	})
}
