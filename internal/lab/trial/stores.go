package trial

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// shape is how a deployment's servers relate, which decides what a fault means there.
type shape int

const (
	single shape = iota
	sentinel
	cluster
	standby // PostgreSQL's
	replica // MariaDB's
	redlock
	consensus
)

// The parameters by which a store can differ from its default URL.
const (
	noQuarantine = "quarantine=off"
	oneReplica   = "replicas=1"
)

// Store is a deployment that the lab can start.
type Store struct {
	Name, Title string
	// Twin says that another deployment differs from this one only in what its servers survive.
	Twin bool

	row   string // in the table of guarantees
	shape shape
	start servers.Start
	redis bool
	// nats has a quarantine although it has consensus, and after every restart.
	nats bool
	// durable says that a store of one server has no quarantine.
	durable  bool
	volatile bool
	param    string
	// expire ends the holder's claim on a node, as its clock would. It is nil where
	// no wall clock has a say.
	expire func(ctx context.Context, url string, n *servers.Node) error
}

// Stores lists the deployments.
var Stores = []Store{
	{Name: "redis", Title: "Redis, appendfsync always", row: "Redis, `appendfsync always`",
		start: servers.Redis, redis: true, expire: expireRedis},
	volatileRedis,
	{Name: "redis-unguarded", Title: "Redis, no persistence, quarantine=off", row: "Redis, `quarantine=off`", Twin: true,
		start: servers.Redis, redis: true, volatile: true, param: noQuarantine, expire: expireRedis},
	{Name: "sentinel", Title: "Redis Sentinel", row: "Sentinel",
		shape: sentinel, start: servers.Sentinel, redis: true, expire: expireRedis},
	{Name: "sentinel-replicas", Title: "Redis Sentinel, replicas=1", row: "Sentinel, `replicas=N`", Twin: true,
		shape: sentinel, start: servers.Sentinel, redis: true, param: oneReplica, expire: expireRedis},
	{Name: "sentinel-unguarded", Title: "Redis Sentinel, quarantine=off", row: "Sentinel, `quarantine=off`", Twin: true,
		shape: sentinel, start: servers.Sentinel, redis: true, param: noQuarantine, expire: expireRedis},
	{Name: "cluster", Title: "Redis Cluster, with replicas", row: "Cluster",
		shape: cluster, start: servers.ClusterWithReplicas, redis: true, expire: expireRedis},
	{Name: "redlock", Title: "Redlock, five nodes", row: "Redlock",
		shape: redlock, start: servers.Redlock, redis: true, volatile: true, expire: expireRedis},
	{Name: "redlock-unguarded", Title: "Redlock, quarantine=off", row: "Redlock, `quarantine=off`", Twin: true,
		shape: redlock, start: servers.Redlock, redis: true, volatile: true, param: noQuarantine, expire: expireRedis},
	{Name: "etcd", Title: "etcd, three members", row: "etcd, three members",
		shape: consensus, start: servers.EtcdCluster},
	{Name: "zookeeper", Title: "ZooKeeper, three servers", row: "ZooKeeper, three servers",
		shape: consensus, start: servers.ZooKeeperEnsemble, expire: expireByForce},
	{Name: "postgres", Title: "PostgreSQL", row: "PostgreSQL",
		start: servers.Postgres, expire: expirePostgres},
	{Name: "postgres-standby", Title: "PostgreSQL, asynchronous standby", row: "PostgreSQL, asynchronous standby", Twin: true,
		shape: standby, start: servers.PostgresStandby, expire: expirePostgres},
	{Name: "mariadb", Title: "MariaDB", row: "MariaDB",
		start: servers.MariaDB, expire: expireMariaDB},
	{Name: "mariadb-replica", Title: "MariaDB, asynchronous replica", row: "MariaDB", Twin: true,
		shape: replica, start: servers.MariaDBReplica, expire: expireMariaDB},
	{Name: "kubernetes", Title: "Kubernetes", row: "Kubernetes",
		start: servers.Kubernetes, durable: true, expire: expireByForce},
	{Name: "nats", Title: "NATS, one server", row: "NATS, one server",
		start: servers.NATS, nats: true, expire: expireByForce},
	{Name: "nats-cluster", Title: "NATS, three servers", row: "NATS, three servers", Twin: true,
		shape: consensus, start: servers.NATSCluster, nats: true, expire: expireByForce},
	{Name: "s3", Title: "S3, on versitygw", row: "S3",
		start: servers.S3, durable: true, expire: expireByForce},
}

var volatileRedis = Store{Name: "redis-volatile", Title: "Redis, no persistence", row: "Redis, no persistence", Twin: true,
	start: servers.Redis, redis: true, volatile: true, expire: expireRedis}

// quarantine is how long the store grants nothing after it may have forgotten.
func (s Store) quarantine() time.Duration {
	if s.shape == consensus && !s.nats || s.durable || s.param == noQuarantine {
		return 0
	}
	return backend.DefaultQuarantine
}

// replicatesFirst reports whether the store grants only what another server has confirmed.
func (s Store) replicatesFirst() bool { return s.shape == consensus || s.param == oneReplica }

// Start starts new servers. The deployment's URL has the store's parameters.
func (s Store) Start(ctx context.Context) (*servers.Deployment, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	d, err := s.start(ctx, servers.Options{Volatile: s.volatile})
	if missing, ok := errors.AsType[servers.MissingError](err); ok {
		return nil, missing // without each node's empty log
	}
	switch {
	case err != nil || s.param == "":
	case strings.Contains(d.URL, "?"):
		d.URL += "&" + s.param
	default:
		d.URL += "?" + s.param
	}
	return d, err
}
