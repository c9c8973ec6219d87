package servers_test

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"io"
	"log"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/anylock/anylock/internal/testenv/servers"
)

// A login is how a driver reaches a deployment.
type login struct {
	scheme, user, password, database string
	addrs                            []string
	tls                              *tls.Config
}

func loginTo(d *servers.Deployment) login {
	scheme, rest, _ := strings.Cut(d.URL, "://")
	u, err := url.Parse("any://" + rest) // net/url takes a list of hosts only for some schemes
	if err != nil {
		panic(err)
	}
	password, _ := u.User.Password()
	return login{scheme, u.User.Username(), password, strings.TrimPrefix(u.Path, "/"), strings.Split(u.Host, ","), d.TLSConfig()}
}

// only narrows the login to one node.
func (l login) only(n *servers.Node) login {
	l.addrs = []string{n.Addr}
	return l
}

// A bump connects, adds one to a counter in the store, and returns the new value.
type bump func(ctx context.Context, l login) (int64, error)

func bumpRedis(ctx context.Context, l login) (int64, error) {
	o := &redis.UniversalOptions{
		Addrs: l.addrs, Username: l.user, Password: l.password, TLSConfig: l.tls,
		ContextTimeoutEnabled: true, MaxRetries: -1,
	}
	switch {
	case strings.HasSuffix(l.scheme, "+sentinel"):
		o.MasterName = servers.MasterName
	case strings.HasPrefix(l.scheme, "redlock"):
		o.Addrs = o.Addrs[len(o.Addrs)-1:]
	}
	client := redis.NewUniversalClient(o)
	defer client.Close()
	return client.Incr(ctx, "counter").Result()
}

func bumpEtcd(ctx context.Context, l login) (int64, error) {
	client, err := clientv3.New(clientv3.Config{
		Context: ctx, Endpoints: l.addrs, Username: l.user, Password: l.password, TLS: l.tls, Logger: zap.NewNop(),
	})
	if err != nil {
		return 0, err
	}
	defer client.Close()
	reply, err := client.Put(ctx, "counter", "")
	if err != nil {
		return 0, err
	}
	return reply.Header.Revision - 1, nil
}

func bumpZooKeeper(ctx context.Context, l login) (int64, error) {
	conn, _, err := zk.Connect(l.addrs, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(network, addr string, _ time.Duration) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() }) // the driver takes no context
			if l.tls != nil {
				return tls.Client(conn, l.tls), nil
			}
			return conn, nil
		}))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	if l.password != "" {
		if err := conn.AddAuth("digest", []byte(l.user+":"+l.password)); err != nil {
			return 0, err
		}
	}
	stat, err := conn.Set("/", nil, -1)
	if err != nil {
		return 0, err
	}
	return int64(stat.Version), nil
}

func bumpPostgres(ctx context.Context, l login) (int64, error) {
	config, err := pgx.ParseConfig("postgres://" + l.addrs[0] + "/" + l.database + "?sslmode=disable&default_query_exec_mode=exec")
	if err != nil {
		return 0, err
	}
	config.User, config.Password, config.TLSConfig = l.user, l.password, l.tls
	return bumpSQL(ctx, stdlib.OpenDB(*config))
}

func bumpMariaDB(ctx context.Context, l login) (int64, error) {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", l.addrs[0], l.database
	config.User, config.Passwd, config.TLS = l.user, l.password, l.tls
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return 0, err
	}
	return bumpSQL(ctx, sql.OpenDB(connector))
}

func bumpSQL(ctx context.Context, db *sql.DB) (count int64, err error) {
	defer db.Close()
	_, createErr := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS counter (n int)")
	_, insertErr := db.ExecContext(ctx, "INSERT INTO counter VALUES (1)")
	err = db.QueryRowContext(ctx, "SELECT count(*) FROM counter").Scan(&count)
	return count, errors.Join(createErr, insertErr, err)
}
