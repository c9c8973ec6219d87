package servers

import (
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// ZooKeeper starts one ZooKeeper server, which grants sessions of 1 to 60 seconds.
// It accepts any digest login, so a Password gives the root node to that login alone.
func ZooKeeper(ctx context.Context, o Options) (*Deployment, error) {
	return startZooKeeper(ctx, o, 1, "Mode: standalone")
}

// ZooKeeperEnsemble starts three such servers as one ensemble.
func ZooKeeperEnsemble(ctx context.Context, o Options) (*Deployment, error) {
	return startZooKeeper(ctx, o, 3, "Mode: leader")
}

func startZooKeeper(ctx context.Context, o Options, size int, leaderMode string) (*Deployment, error) {
	if o.Password != "" {
		o.User = cmp.Or(o.User, "admin")
	}
	return deploy(o, func(d *Deployment) error {
		for i := range size {
			n, err := d.newNode("zookeeper", "java")
			if err != nil {
				return err
			}
			n.setup = func(context.Context) error { return n.write("data/myid", strconv.Itoa(i+1)) }
			d.Nodes = append(d.Nodes, n)
		}
		members, err := d.linkZooKeeper()
		if err != nil {
			return err
		}
		for i, n := range d.Nodes {
			if err := n.configureZooKeeper(members[i]); err != nil {
				return err
			}
		}
		if o.Password != "" {
			d.Nodes[0].secure = d.Nodes[0].restrictZooKeeperRoot
		}
		d.leader = d.electedLeader(func(ctx context.Context, n *Node) error { return n.zooKeeperExpect(ctx, leaderMode) })
		d.setURL(url.URL{Scheme: d.ifTLS("zks", "zk")}, d.Nodes...)
		return d.Start(ctx)
	})
}

// linkZooKeeper returns each server's own list of the members, in which the others'
// addresses lead through links.
func (d *Deployment) linkZooKeeper() ([][]string, error) {
	size := len(d.Nodes)
	lists := make([][]string, size)
	if size == 1 {
		return lists, nil
	}
	member := func(i int, quorum, election string) string {
		return fmt.Sprintf("server.%d=%s:%s", i+1, quorum, port(election))
	}
	quorums, elections := make([]string, size), make([]string, size)
	for i := range size {
		var quorumErr, electionErr error
		quorums[i], quorumErr = d.reserve()
		elections[i], electionErr = d.reserve()
		if err := errors.Join(quorumErr, electionErr); err != nil {
			return nil, err
		}
		lists[i] = []string{member(i, quorums[i], elections[i])}
		// A follower may call before its new leader listens. It tries again when it is
		// refused, but a proxy that accepts and hangs up would cost it the election.
		quorums[i], quorumErr = d.relay("tcp", loopback+":0", dialPatiently, quorums[i], splice)
		if quorumErr != nil {
			return nil, quorumErr
		}
	}
	return lists, d.linkNodes(func(from, to int, link *faultnet.Link) error {
		carry := splice
		if from < to {
			// The lower id only asks to be called back, and names its real address.
			// Given a bare id, as old servers send, the other keeps to its own list.
			carry = func(_, server net.Conn) { _ = binary.Write(server, binary.BigEndian, int64(from+1)) }
		}
		election, electionErr := d.relay("tcp", loopback+":0", link.Dial, elections[to], carry)
		quorum, quorumErr := link.Listen(quorums[to])
		lists[from] = append(lists[from], member(to, quorum, election))
		return errors.Join(electionErr, quorumErr)
	})
}

// configureZooKeeper writes the node's zoo.cfg, with the lines that list the members.
func (n *Node) configureZooKeeper(members []string) error {
	d := n.d
	conf := append([]string{
		"dataDir=" + n.DataFolder(), "tickTime=500", "maxSessionTimeout=60000", "maxClientCnxns=0",
		"initLimit=20", "syncLimit=6",
		"admin.enableServer=false", "4lw.commands.whitelist=*",
		"preAllocSize=1024", // in kB; the default is 64 MB for each log
	}, members...)
	if d.opts.TLS {
		conf = append(conf, "secureClientPortAddress="+loopback, "secureClientPort="+port(n.Addr),
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.location="+d.path("server.pem"), "ssl.trustStore.location="+d.CAFile, "ssl.trustStore.type=PEM",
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
		"-Dzookeeper.fastleader.maxNotificationInterval=1000", // or a server rejoins up to a minute late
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

// restrictZooKeeperRoot logs in and gives the root node to that login alone.
func (n *Node) restrictZooKeeperRoot(ctx context.Context) error {
	conn, err := n.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	const (
		authXID, opAuth, opSetACL, opClose = -4, 100, 7, -11
		allRights, anyVersion              = 31, -1
	)
	login := n.d.opts.User + ":" + n.d.opts.Password
	digest := sha1.Sum([]byte(login))
	id := n.d.opts.User + ":" + base64.StdEncoding.EncodeToString(digest[:])
	for i, request := range []jute{
		jute{}.ints(0, 0, 0, 30_000, 0, 0).text(string(make([]byte, 16))), // a new session of 30 s
		jute{}.ints(authXID, opAuth, 0).text("digest").text(login),
		jute{}.ints(1, opSetACL).text("/").ints(1, allRights).text("digest").text(id).ints(anyVersion),
		jute{}.ints(2, opClose),
	} {
		if _, err := conn.Write(jute{}.text(string(request))); err != nil {
			return err
		}
		var header struct {
			Size, XID int32
			ZXID      int64
			Code      int32
		}
		if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
			return err
		}
		if i > 0 && header.Code != 0 { // the first reply has no such header
			return fmt.Errorf("restrict the root node: ZooKeeper's error %d", header.Code)
		}
		if _, err := io.CopyN(io.Discard, conn, int64(header.Size)-16); err != nil {
			return err
		}
	}
	return nil
}

// jute is a message in ZooKeeper's encoding.
type jute []byte

func (j jute) ints(values ...int32) jute {
	for _, v := range values {
		j = binary.BigEndian.AppendUint32(j, uint32(v))
	}
	return j
}

func (j jute) text(s string) jute { return append(j.ints(int32(len(s))), s...) }
