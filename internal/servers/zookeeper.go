package servers

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"strings"
)

// ZooKeeper starts one ZooKeeper server, which grants sessions of 1 to 60 seconds.
func ZooKeeper(ctx context.Context, o Options) (*Deployment, error) {
	return deploy(o, func(d *Deployment) error {
		n, err := d.newNode("zookeeper", "java")
		if err != nil {
			return err
		}
		d.Nodes = []*Node{n}
		if err := n.configureZooKeeper(); err != nil {
			return err
		}
		return d.startZooKeeper(ctx, "Mode: standalone")
	})
}

// startZooKeeper starts the configured nodes, whose leader describes itself as leaderMode.
func (d *Deployment) startZooKeeper(ctx context.Context, leaderMode string) error {
	d.leader = func(ctx context.Context) (*Node, error) {
		return d.findNode(ctx, func(ctx context.Context, n *Node) error { return n.zooKeeperExpect(ctx, leaderMode) })
	}
	d.setURL(url.URL{Scheme: d.ifTLS("zks", "zk")}, d.Nodes...)
	return d.Start(ctx)
}

// configureZooKeeper writes the node's zoo.cfg, with the extra lines.
func (n *Node) configureZooKeeper(extra ...string) error {
	d := n.d
	conf := append([]string{
		"dataDir=" + n.data(), "tickTime=500", "maxSessionTimeout=60000", "maxClientCnxns=0",
		"admin.enableServer=false", "4lw.commands.whitelist=*",
		"preAllocSize=1024", // in kB; the default is 64 MB for each log
	}, extra...)
	if d.opts.TLS {
		conf = append(conf, "secureClientPortAddress="+loopback, "secureClientPort="+port(n.Addr),
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.location="+d.path("server.pem"), "ssl.trustStore.location="+d.CAFile,
			// It would look for the client's host name in the client's certificate.
			"ssl.hostnameVerification=false")
		if !d.opts.ClientCerts {
			conf = append(conf, "ssl.clientAuth=none")
		}
	} else {
		conf = append(conf, "clientPortAddress="+loopback, "clientPort="+port(n.Addr))
	}
	n.args = []string{
		// A JVM that starts quickly and leaves the cores to the tests.
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Dzookeeper.jmx.log4j.disable=true",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dznode.container.checkIntervalMs=500", "-Dznode.container.maxPerMinute=1000000",
	}
	for _, arg := range d.opts.Args {
		if strings.HasPrefix(arg, "-") {
			n.args = append(n.args, arg)
		} else {
			conf = append(conf, arg)
		}
	}
	n.args = append(n.args, "org.apache.zookeeper.server.quorum.QuorumPeerMain", n.path("zoo.cfg"))
	n.ready = func(ctx context.Context) error { return n.zooKeeperExpect(ctx, "Mode: ") }
	return n.write("zoo.cfg", conf...)
}

// zooKeeperExpect fails unless the server's description of itself contains want.
func (n *Node) zooKeeperExpect(ctx context.Context, want string) error {
	conn, err := n.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return err
	}
	reply, err := io.ReadAll(conn)
	if strings.Contains(string(reply), want) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("no %q in the reply to srvr: %s", want, reply)
}
