package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// MariaDB starts one MariaDB server. The URL names a user with every right and the
// database anylock.
func MariaDB(ctx context.Context, o Options) (*Deployment, error) {
	if o.Password != "" {
		o.User = cmp.Or(o.User, "root")
	}
	return deploy(o, func(d *Deployment) error {
		n, err := d.newNode("mariadb", "mariadbd")
		if err != nil {
			return err
		}
		d.Nodes = []*Node{n}
		if err := n.configureMariaDB(); err != nil {
			return err
		}
		d.setURL(url.URL{Scheme: "mysql", User: url.User("root"), Path: "/anylock"}, n)
		return d.Start(ctx)
	})
}

// MariaDBReplica starts a MariaDB primary and, as the second node, an asynchronous
// replica with read_only on. The URL has an address of its own, which leads to the
// primary until [Node.Promote] moves it. [Node.Isolate] on either node cuts replication.
func MariaDBReplica(ctx context.Context, o Options) (*Deployment, error) {
	if o.TLS || o.ClientCerts || o.Password != "" {
		return nil, errors.New("servers: a MariaDB replica takes neither TLS nor a password")
	}
	return deploy(o, func(d *Deployment) error {
		for id := range 2 {
			n, err := d.newNode("mariadb", "mariadbd")
			if err != nil {
				return err
			}
			d.Nodes = append(d.Nodes, n)
			if err := n.configureMariaDB(fmt.Sprint("--server-id=", id+1), "--log-bin=log", "--relay-log=relay", "--sync-binlog=1"); err != nil {
				return err
			}
		}
		if err := errors.Join(d.replicateMariaDB(), d.floatAddress()); err != nil {
			return err
		}
		if err := d.Nodes[0].Start(ctx); err != nil {
			return err
		}
		return d.Nodes[1].Start(ctx)
	})
}

// replicateMariaDB makes the second node follow the first, through a link that can be cut.
func (d *Deployment) replicateMariaDB() error {
	primary, replica := d.Nodes[0], d.Nodes[1]
	return d.linkNodes(func(from, _ int, link *faultnet.Link) error {
		if d.Nodes[from] != replica {
			return nil
		}
		addr, err := link.Listen(primary.Addr)
		if err != nil {
			return err
		}
		replica.secure = func(ctx context.Context) error {
			return replica.mariaDBExec(ctx, "CHANGE MASTER TO master_host = '"+loopback+"', master_port = "+port(addr)+
				", master_user = 'root', master_ssl = 0, master_use_gtid = slave_pos, master_connect_retry = 1; START REPLICA")
		}
		return replica.writeMariaDBInit("SET GLOBAL read_only = 1;")
	})
}

// floatAddress gives the URL an address that leads to the node last promoted.
func (d *Deployment) floatAddress() error {
	d.promoted.Store(d.Nodes[0])
	addr, err := d.reserve()
	if err != nil {
		return err
	}
	d.URL = "mysql://root@" + addr + "/anylock"
	_, err = d.relay("tcp", addr, func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, d.promoted.Load().Addr)
	}, "", splice)
	return err
}

// Promote makes a node of a [MariaDBReplica] deployment stop replicating and take writes,
// and leads new connections to it. The other node and its connections are left as they are.
func (n *Node) Promote(ctx context.Context) error {
	if n.d.promoted.Load() == nil {
		return fmt.Errorf("%s has no address to take over", n)
	}
	if err := n.mariaDBExec(ctx, "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = 0"); err != nil {
		return fmt.Errorf("promote %s: %w", n, err)
	}
	n.d.promoted.Store(n)
	return n.writeMariaDBInit()
}

func (n *Node) mariaDBExec(ctx context.Context, statements string) error {
	return n.run(ctx, "mariadb", "--no-defaults", "--skip-ssl", "--host="+loopback, "--port="+port(n.Addr), "--user=root", "--execute="+statements)
}

func (n *Node) configureMariaDB(args ...string) error {
	d, o := n.d, n.d.opts
	common := []string{
		"--no-defaults", "--datadir=" + n.data(), "--skip-name-resolve",
		"--tmpdir=" + n.dir, // a starting server deletes the temporary tables that it finds there
		"--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M",
		"--innodb-use-native-aio=0", // containers forbid io_uring
	}
	n.setup = func(ctx context.Context) error {
		return n.run(ctx, "mariadb-install-db", slices.Concat(common, []string{"--skip-test-db", "--auth-root-authentication-method=normal"})...)
	}
	n.args = slices.Concat(common, []string{
		"--bind-address=" + loopback, "--port=" + port(n.Addr), "--socket=" + n.path("socket"),
		"--pid-file=" + n.path("pid"), "--init-file=" + n.path("init.sql"), "--max-connections=400",
	})
	if o.TLS {
		n.args = append(n.args, "--require-secure-transport", "--ssl-ca="+d.CAFile,
			"--ssl-cert="+d.path("server.crt"), "--ssl-key="+d.path("server.key"))
	} else {
		n.args = append(n.args, "--skip-ssl") // from 11.4 on it would make itself a certificate
	}
	n.args = slices.Concat(n.args, args, o.Args)
	n.ready = n.mariaDBGreets
	return n.writeMariaDBInit()
}

// writeMariaDBInit writes what the server runs each time that it starts.
func (n *Node) writeMariaDBInit(more ...string) error {
	o := n.d.opts
	require := n.d.ifTLS("SSL", "NONE")
	if o.ClientCerts {
		require = "X509"
	}
	quote := func(s string) string { return "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(s) + "'" }
	account := quote(cmp.Or(o.User, "root")) + "@" + quote(loopback)
	return n.write("init.sql",
		"SET sql_log_bin = 0;", // a replica runs its own
		"CREATE DATABASE IF NOT EXISTS anylock;",
		"DROP USER IF EXISTS root@localhost, root@"+quote(loopback)+";", // they have no password
		"CREATE USER IF NOT EXISTS "+account+" IDENTIFIED BY "+quote(o.Password)+" REQUIRE "+require+";",
		"GRANT ALL ON *.* TO "+account+" WITH GRANT OPTION;",
		strings.Join(more, "\n"))
}

// mariaDBGreets reads the start of the greeting, which comes once init.sql has run.
func (n *Node) mariaDBGreets(ctx context.Context) error {
	conn, err := n.dialPlain(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	const protocolVersion = 10
	var packet [5]byte
	if _, err := io.ReadFull(conn, packet[:]); err != nil {
		return err
	}
	if packet[4] != protocolVersion {
		return errors.New("refused the connection")
	}
	return nil
}
