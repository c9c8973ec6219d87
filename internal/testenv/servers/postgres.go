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

// PostgresStandby starts a PostgreSQL primary and, as the second node, an
// asynchronous standby, which pg_promote promotes. The URL lists both.
func PostgresStandby(ctx context.Context, o Options) (*Deployment, error) {
	if o.TLS || o.ClientCerts || o.Password != "" {
		return nil, errors.New("servers: a PostgreSQL standby takes neither TLS nor a password")
	}
	return deploy(o, func(d *Deployment) error {
		primary, err := d.addPostgres()
		if err != nil {
			return err
		}
		standby, err := d.addPostgres()
		if err != nil {
			return err
		}
		standby.setup = func(ctx context.Context) error {
			return standby.run(ctx, "pg_basebackup", "--pgdata="+standby.DataFolder(), "--write-recovery-conf", "--checkpoint=fast",
				"--no-sync", "--host="+loopback, "--port="+port(primary.Addr), "--username=postgres")
		}
		d.setPostgresURL(primary, standby)
		if err := primary.Start(ctx); err != nil {
			return err
		}
		return standby.Start(ctx)
	})
}

// PgBouncer starts PostgreSQL behind a PgBouncer in transaction mode.
func PgBouncer(ctx context.Context, o Options) (*Deployment, error) {
	o.User = postgresUser(o)
	return deploy(o, func(d *Deployment) error {
		server, err := d.addPostgres()
		if err != nil {
			return err
		}
		if d.Pooler, err = d.newNode("pgbouncer", "pgbouncer"); err != nil {
			return err
		}
		if err := d.Pooler.configurePgBouncer(server); err != nil {
			return err
		}
		d.setPostgresURL(server)
		d.DirectURL = d.URL
		d.setPostgresURL(d.Pooler)
		return d.Start(ctx)
	})
}

func (n *Node) configurePgBouncer(server *Node) error {
	d, o := n.d, n.d.opts
	user, auth := cmp.Or(o.User, "postgres"), "trust"
	if o.Password != "" {
		auth = "scram-sha-256"
	}
	conf := []string{
		"[databases]", "* = host=" + loopback + " port=" + port(server.Addr),
		"[pgbouncer]", "listen_addr = " + loopback, "listen_port = " + port(n.Addr), "unix_socket_dir =",
		"pool_mode = transaction", "max_client_conn = 400",
		"server_login_retry = 1", // or it ignores a restarted server for 15 s
		"auth_type = " + auth, "auth_file = " + n.path("users"),
		"auth_user = " + user, // looks up the roles that tests make
	}
	if o.TLS {
		clients := "require"
		if o.ClientCerts {
			clients = "verify-ca"
		}
		conf = append(conf, "client_tls_sslmode = "+clients, "server_tls_sslmode = verify-ca")
		for _, side := range []string{"client", "server"} {
			conf = append(conf, side+"_tls_ca_file = "+d.CAFile,
				side+"_tls_cert_file = "+d.path("server.crt"), side+"_tls_key_file = "+d.path("server.key"))
		}
	}
	n.args, n.ready = []string{n.path("pgbouncer.ini")}, n.listens
	quote := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
	return errors.Join(n.write("pgbouncer.ini", conf...), n.write("users", quote(user)+" "+quote(o.Password)))
}

func postgresUser(o Options) string {
	if o.Password == "" {
		return o.User
	}
	return cmp.Or(o.User, "postgres")
}

func (d *Deployment) setPostgresURL(nodes ...*Node) {
	d.setURL(url.URL{
		Scheme: "postgres", User: url.User("postgres"), Path: "/postgres",
		RawQuery: "sslmode=" + d.ifTLS("verify-full", "disable"),
	}, nodes...)
}

func (d *Deployment) addPostgres() (*Node, error) {
	n, err := d.newNode("postgres", "postgres")
	if err != nil {
		return nil, err
	}
	d.Nodes = append(d.Nodes, n)
	o := d.opts

	initdb := []string{
		"--pgdata=" + n.DataFolder(), "--username=" + cmp.Or(o.User, "postgres"),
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
		"-D", n.DataFolder(), "-h", loopback, "-p", port(n.Addr), "--unix_socket_directories=",
		"--hba_file=" + n.path("hba.conf"), "--max_connections=400", "--shared_buffers=32MB",
		"--dynamic_shared_memory_type=mmap", // in the data folder, so that a kill leaks none
	}
	if o.TLS {
		n.args = append(n.args, "--ssl=on", "--ssl_ca_file="+d.CAFile,
			"--ssl_cert_file="+d.path("server.crt"), "--ssl_key_file="+d.path("server.key"))
	}
	n.args = append(n.args, o.Args...)
	n.ready = n.postgresReady
	return n, errors.Join(n.write("hba.conf", access, strings.Replace(access, "all", "replication", 1)), n.write("password", o.Password))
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
