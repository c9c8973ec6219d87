package servers

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strings"
)

// Postgres starts one PostgreSQL server. The URL names a superuser and the database postgres.
func Postgres(ctx context.Context, o Options) (*Deployment, error) {
	o.User = postgresUser(o)
	return deploy(o, func(d *Deployment) error {
		n, err := d.addPostgres()
		if err != nil {
			return err
		}
		d.setPostgresURL(n)
		return d.Start(ctx)
	})
}

func postgresUser(o Options) string {
	if o.Password == "" {
		return o.User
	}
	return cmp.Or(o.User, "postgres")
}

func (d *Deployment) setPostgresURL(n *Node) {
	d.setURL(url.URL{
		Scheme: "postgres", User: url.User("postgres"), Path: "/postgres",
		RawQuery: "sslmode=" + d.ifTLS("verify-full", "disable"),
	}, n)
}

func (d *Deployment) addPostgres() (*Node, error) {
	n, err := d.newNode("postgres", "postgres")
	if err != nil {
		return nil, err
	}
	d.Nodes = append(d.Nodes, n)
	o := d.opts

	initdb := []string{
		"--pgdata=" + n.data(), "--username=" + cmp.Or(o.User, "postgres"),
		"--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync",
	}
	access := d.ifTLS("hostssl", "host") + " all all " + loopback + "/32 "
	if o.Password == "" {
		access += "trust"
	} else {
		access += "scram-sha-256"
		initdb = append(initdb, "--pwfile="+n.path("password"))
	}
	if o.ClientCerts {
		access += " clientcert=verify-ca"
	}
	n.setup = func(ctx context.Context) error { return n.run(ctx, "initdb", initdb...) }

	n.args = []string{
		"-D", n.data(), "-h", loopback, "-p", port(n.Addr), "--unix_socket_directories=",
		"--hba_file=" + n.path("hba.conf"), "--max_connections=400", "--shared_buffers=32MB",
		"--dynamic_shared_memory_type=mmap", // in the data folder, so that a kill leaks none
	}
	if o.TLS {
		n.args = append(n.args, "--ssl=on", "--ssl_ca_file="+d.CAFile,
			"--ssl_cert_file="+d.path("server.crt"), "--ssl_key_file="+d.path("server.key"))
	}
	n.args = append(n.args, o.Args...)
	n.ready = n.postgresReady
	return n, errors.Join(n.write("hba.conf", access), n.write("password", o.Password))
}

// postgresReady reads the status that pg_ctl reads. A killed server leaves its status
// behind, but the next one replaces that before it listens.
func (n *Node) postgresReady(ctx context.Context) error {
	if err := n.listens(ctx); err != nil {
		return err
	}
	status, err := os.ReadFile(n.path("data/postmaster.pid"))
	if err == nil && !strings.Contains(string(status), "\nready") {
		return errors.New("still starting")
	}
	return err
}

func (n *Node) listens(ctx context.Context) error {
	conn, err := n.dial(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}
