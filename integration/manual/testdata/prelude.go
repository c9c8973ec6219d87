// Package manual has what the manual's snippets take for granted.
package manual

import (
	"context"
	"database/sql"
	"net/http"
	"testing"

	"github.com/go-co-op/gocron/v2"
	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock"
)

var (
	ctx   context.Context
	t     *testing.T
	url   string
	locks *anylock.Client
	l     anylock.Lease

	rdb, a, b, c *redis.Client
	etcd         *clientv3.Client
	conn         *zk.Conn
	pool         *pgxpool.Pool
	db           *sql.DB
	tx           *sql.Tx
	mux          *http.ServeMux
	scheduler    gocron.Scheduler

	order      int
	charge     func(context.Context, int, anylock.Token) error
	debit      func(context.Context, *sql.Tx, int) error
	ship       http.Handler
	listKeys   func(context.Context, string) ([]string, error)
	sendReport func(context.Context, anylock.Lease) error
)
