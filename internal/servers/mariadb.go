package servers

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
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

func (n *Node) configureMariaDB() error {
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
	require := d.ifTLS("SSL", "NONE")
	if o.ClientCerts {
		require = "X509"
	}
	if o.TLS {
		n.args = append(n.args, "--require-secure-transport", "--ssl-ca="+d.CAFile,
			"--ssl-cert="+d.path("server.crt"), "--ssl-key="+d.path("server.key"))
	} else {
		n.args = append(n.args, "--skip-ssl") // from 11.4 on it would make itself a certificate
	}
	n.args = append(n.args, o.Args...)
	n.ready = n.mariaDBGreets

	quote := func(s string) string { return "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(s) + "'" }
	account := quote(cmp.Or(o.User, "root")) + "@" + quote(loopback)
	return n.write("init.sql",
		"CREATE DATABASE IF NOT EXISTS anylock;",
		"DROP USER IF EXISTS root@localhost, root@"+quote(loopback)+";", // they have no password
		"CREATE USER IF NOT EXISTS "+account+" IDENTIFIED BY "+quote(o.Password)+" REQUIRE "+require+";",
		"GRANT ALL ON *.* TO "+account+" WITH GRANT OPTION;")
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
