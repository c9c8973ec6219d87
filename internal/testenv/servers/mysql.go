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
func MariaDB(ctx context.Context, o Options) (*Deployment, error) { return mariaDB.single(ctx, o) }

// MySQL is [MariaDB] for the MySQL that is installed in the folder ANYLOCK_MYSQL.
func MySQL(ctx context.Context, o Options) (*Deployment, error) { return mySQL.single(ctx, o) }

// MariaDBReplica starts a MariaDB primary and, as the second node, an asynchronous
// replica with read_only on. The URL has an address of its own, which leads to the
// primary until [Node.Promote] moves it. [Node.Isolate] on either node cuts replication.
func MariaDBReplica(ctx context.Context, o Options) (*Deployment, error) {
	return mariaDB.replicated(ctx, o)
}

// MySQLReplica is [MariaDBReplica] for [MySQL].
func MySQLReplica(ctx context.Context, o Options) (*Deployment, error) {
	return mySQL.replicated(ctx, o)
}

// A flavor is what MySQL and MariaDB spell differently.
type flavor struct {
	server, program string
	// install fills a data folder, and client runs statements. Each is a program and its flags.
	install, client []string
	// args are for every server, plain for one without TLS, and replication for a primary or replica.
	args, plain, replication []string
	// follow makes a replica follow the host and port that it is formatted with.
	follow string
}

var mariaDB = &flavor{
	server: "mariadb", program: "mariadbd",
	install: []string{"mariadb-install-db", "--skip-test-db", "--auth-root-authentication-method=normal"},
	client:  []string{"mariadb", "--skip-ssl"},
	args:    []string{"--innodb-log-file-size=8M"},
	plain:   []string{"--skip-ssl"}, // from 11.4 on it would make itself a certificate
	follow: "CHANGE MASTER TO master_host = '%s', master_port = %s, master_user = 'root', master_ssl = 0, " +
		"master_use_gtid = slave_pos, master_connect_retry = 1",
}

var mySQL = &flavor{
	server: "mysql", program: "mysqld",
	install:     []string{"mysqld", "--initialize-insecure"},
	client:      []string{"mysql", "--ssl-mode=DISABLED"},
	args:        []string{"--mysqlx=OFF", "--auto-generate-certs=OFF"}, // the X plugin would listen on a port of its own
	replication: []string{"--gtid-mode=ON", "--enforce-gtid-consistency=ON"},
	follow: "CHANGE REPLICATION SOURCE TO source_host = '%s', source_port = %s, source_user = 'root', source_ssl = 0, " +
		"source_auto_position = 1, source_connect_retry = 1",
}

func (f *flavor) single(ctx context.Context, o Options) (*Deployment, error) {
	if o.Password != "" {
		o.User = cmp.Or(o.User, "root")
	}
	return deploy(o, func(d *Deployment) error {
		if err := f.addNode(d); err != nil {
			return err
		}
		d.setURL(url.URL{Scheme: "mysql", User: url.User("root"), Path: "/anylock"}, d.Nodes[0])
		return d.Start(ctx)
	})
}

func (f *flavor) replicated(ctx context.Context, o Options) (*Deployment, error) {
	if o.TLS || o.ClientCerts || o.Password != "" {
		return nil, fmt.Errorf("servers: a %s replica takes neither TLS nor a password", f.server)
	}
	return deploy(o, func(d *Deployment) error {
		for id := range 2 {
			args := []string{fmt.Sprint("--server-id=", id+1), "--log-bin=log", "--relay-log=relay", "--sync-binlog=1"}
			if err := f.addNode(d, append(args, f.replication...)...); err != nil {
				return err
			}
		}
		if err := errors.Join(f.replicate(d), d.floatAddress()); err != nil {
			return err
		}
		if err := d.Nodes[0].Start(ctx); err != nil {
			return err
		}
		return d.Nodes[1].Start(ctx)
	})
}

// replicate makes the second node follow the first, through a link that can be cut.
func (f *flavor) replicate(d *Deployment) error {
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
			return replica.execSQL(ctx, fmt.Sprintf(f.follow, loopback, port(addr))+"; START REPLICA")
		}
		return replica.writeInitSQL("SET GLOBAL read_only = 1;")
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

// Promote makes a node of a [MariaDBReplica] or [MySQLReplica] deployment stop replicating and take writes,
// and leads new connections to it. The other node and its connections are left as they are.
func (n *Node) Promote(ctx context.Context) error {
	if n.d.promoted.Load() == nil {
		return fmt.Errorf("%s has no address to take over", n)
	}
	if err := n.execSQL(ctx, "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = 0"); err != nil {
		return fmt.Errorf("promote %s: %w", n, err)
	}
	n.d.promoted.Store(n)
	return n.writeInitSQL()
}

func (n *Node) execSQL(ctx context.Context, statements string) error {
	client := n.d.flavor.client
	args := []string{"--no-defaults", "--host=" + loopback, "--port=" + port(n.Addr), "--user=root", "--execute=" + statements}
	return n.run(ctx, client[0], append(args, client[1:]...)...)
}

// addNode adds a server that is down to the deployment.
func (f *flavor) addNode(d *Deployment, args ...string) error {
	n, err := d.newNode(f.server, f.program)
	if err != nil {
		return err
	}
	d.flavor, d.Nodes = f, append(d.Nodes, n)
	common := append([]string{
		"--no-defaults", "--datadir=" + n.DataFolder(), "--skip-name-resolve",
		"--tmpdir=" + n.dir, // a starting server deletes the temporary tables that it finds there
		"--innodb-buffer-pool-size=32M",
		"--innodb-use-native-aio=0", // containers forbid io_uring
	}, f.args...)
	n.setup = func(ctx context.Context) error {
		return n.run(ctx, f.install[0], slices.Concat(common, f.install[1:])...)
	}
	n.args = slices.Concat(common, []string{
		"--bind-address=" + loopback, "--port=" + port(n.Addr), "--socket=" + n.path("socket"),
		"--pid-file=" + n.path("pid"), "--init-file=" + n.path("init.sql"), "--max-connections=400",
	})
	transport := f.plain
	if d.opts.TLS {
		transport = []string{"--require-secure-transport", "--ssl-ca=" + d.CAFile,
			"--ssl-cert=" + d.path("server.crt"), "--ssl-key=" + d.path("server.key")}
	}
	n.args = slices.Concat(n.args, transport, args, d.opts.Args)
	n.ready = n.mySQLGreets
	return n.writeInitSQL()
}

// writeInitSQL writes what the server runs each time that it starts.
func (n *Node) writeInitSQL(more ...string) error {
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

// mySQLGreets reads the start of the greeting, which comes once init.sql has run.
func (n *Node) mySQLGreets(ctx context.Context) error {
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
