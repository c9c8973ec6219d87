// Package manual has what the manual's snippets take for granted.
package manual

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/go-co-op/gocron/v2"
	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/rest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/contrib/gocronlock"
	"github.com/anylock/anylock/contrib/otellock"
	"github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/httpfence"
	"github.com/anylock/anylock/fence/redisfence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/kubebackend"
	"github.com/anylock/anylock/membackend"
	"github.com/anylock/anylock/natsbackend"
	"github.com/anylock/anylock/redisbackend"
	"github.com/anylock/anylock/rowlock"
	"github.com/anylock/anylock/s3backend"
	"github.com/anylock/anylock/sqlbackend/mysql"
	"github.com/anylock/anylock/sqlbackend/postgres"
	"github.com/anylock/anylock/sqlbackend/sqlite"
	"github.com/anylock/anylock/zkbackend"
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
	restConfig   *rest.Config
	nc           *nats.Conn
	s3Client     *s3.Client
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
