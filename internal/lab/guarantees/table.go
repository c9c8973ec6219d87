package guarantees

import "maps"

const (
	redis      = "integration/redis "
	etcd       = "integration/etcd "
	zookeeper  = "integration/zookeeper "
	sql        = "integration/sql "
	kubernetes = "integration/kubernetes "
	nats       = "integration/nats "
	s3         = "integration/s3 "
)

type cells = map[Event]Cell

// Deployments lists the table's rows.
var Deployments = []Deployment{
	{"Redis, `appendfsync always`", "redis://localhost", onRedis("TestRedis", cells{})},
	{"Redis, no persistence", "redis://localhost", onRedis("TestRedis", cells{
		Restart:  {Holds, redis + "TestRedisDataLost"},
		DataLost: {Holds, redis + "TestRedisDataLost"},
	})},
	{"Redis, `quarantine=off`", "redis://localhost?quarantine=off", onRedis("TestRedis", cells{
		Restart:  {TwoHolders, redis + "TestRedisWithoutQuarantine"},
		DataLost: {TwoHolders, redis + "TestRedisWithoutQuarantine"},
	})},
	{"Sentinel", "redis+sentinel://localhost?master_name=m", onRedis("TestSentinel", cells{
		Failover: {Holds, redis + "TestSentinelFailover"},
	})},
	{"Sentinel, `replicas=N`", "redis+sentinel://localhost?master_name=m&replicas=1", onRedis("TestSentinelReplicas", cells{
		Failover: {Holds, redis + "TestSentinelReplicasFailover"},
	})},
	{"Sentinel, `quarantine=off`", "redis+sentinel://localhost?master_name=m&quarantine=off", onRedis("TestSentinel", cells{
		Failover: {TwoHolders, redis + "TestSentinelFailover"},
		DataLost: {TwoHolders, redis + "TestRedisWithoutQuarantine"},
	})},
	{"Cluster", "redis+cluster://localhost", onRedis("TestCluster", cells{
		Failover: {Holds, redis + "TestClusterFailover"},
	})},
	{"Cluster, `replicas=N`", "redis+cluster://localhost?replicas=1", onRedis("TestClusterReplicas", cells{
		Failover: {Holds, redis + "TestClusterReplicasFailover"},
	})},
	{"Redlock", "redlock://localhost:1,localhost:2,localhost:3", onRedis("TestRedlock", cells{
		Failover: {Holds, redis + "TestRedlockFailover"},
		DataLost: {Holds, redis + "TestRedlockAllDataLost"},
	})},
	{"Redlock, `quarantine=off`", "redlock://localhost:1,localhost:2,localhost:3?quarantine=off", onRedis("TestRedlock", cells{
		Restart:  {TwoHolders, redis + "TestRedlockWithoutQuarantine"},
		Failover: {Holds, redis + "TestRedlockFailover"},
		DataLost: {TwoHolders, redis + "TestRedlockWithoutQuarantine"},
	})},
	{"etcd, one member", "etcd://localhost", suite(etcd+"TestEtcd", cells{
		DataLost:  {TokensFall, etcd + "TestEtcdDataLost"},
		ClockJump: {Outcome: Holds},
	})},
	{"etcd, three members", "etcd://localhost:1,localhost:2,localhost:3", suite(etcd+"TestEtcdCluster", cells{
		Failover:  {Holds, etcd + "TestEtcdClusterFailover"},
		DataLost:  {TokensFall, etcd + "TestEtcdClusterDataLost"},
		ClockJump: {Outcome: Holds},
	})},
	{"ZooKeeper, one server", "zk://localhost", suite(zookeeper+"TestZooKeeper", cells{
		DataLost: {TokensFall, zookeeper + "TestZooKeeperDataLost"},
	})},
	{"ZooKeeper, three servers", "zk://localhost:1,localhost:2,localhost:3", suite(zookeeper+"TestZooKeeperEnsemble", cells{
		Failover: {Holds, zookeeper + "TestZooKeeperEnsembleFailover"},
		DataLost: {TokensFall, zookeeper + "TestZooKeeperEnsembleDataLost"},
	})},
	{"PostgreSQL", "postgres://localhost/db", suite(sql+"TestPostgres", cells{
		DataLost: {TwoHolders, sql + "TestPostgresDataLost"},
	})},
	{"PostgreSQL, asynchronous standby", "postgres://localhost:1,localhost:2/db", suite(sql+"TestPostgres", cells{
		Failover: {Holds, sql + "TestPostgresFailover"},
		DataLost: {TwoHolders, sql + "TestPostgresDataLost"},
	})},
	{"PostgreSQL, synchronous standby", "postgres://localhost:1,localhost:2/db", suite(sql+"TestPostgres", cells{
		Failover: {Holds, sql + "TestPostgresSynchronousFailover"},
		DataLost: {TwoHolders, sql + "TestPostgresDataLost"},
	})},
	{"PostgreSQL behind PgBouncer", "postgres://localhost:6432/db", suite(sql+"TestPgBouncer", cells{
		DataLost: {TwoHolders, sql + "TestPgBouncerDataLost"},
	})},
	{"MariaDB", "mysql://localhost/db", suite(sql+"TestMariaDB", cells{
		Failover: {Holds, sql + "TestMariaDBFailover"},
		DataLost: {TwoHolders, sql + "TestMariaDBDataLost"},
	})},
	{"Kubernetes", "kubernetes://locks", suite(kubernetes+"TestKubernetes", cells{
		DataLost:  {TokensFall, kubernetes + "TestKubernetesDataLost"},
		ClockJump: {Outcome: TokensFall},
	})},
	{"NATS, one server", "nats://localhost", suite(nats+"TestNATS", cells{
		DataLost:  {Holds, nats + "TestNATS HoldersKeepTheirLeases"},
		ClockJump: {Outcome: TokensFall},
	})},
	{"NATS, three servers", "nats://localhost:1,localhost:2,localhost:3", suite(nats+"TestNATSCluster", cells{
		Failover:  {Holds, nats + "TestNATSClusterFailover"},
		DataLost:  {Holds, nats + "TestNATSCluster HoldersKeepTheirLeases"},
		ClockJump: {Outcome: TokensFall},
	})},
	{"S3", "s3://key:secret@locks?endpoint=http://localhost", suite(s3+"TestS3", cells{
		DataLost:  {TokensFall, s3 + "TestS3DataLost"},
		ClockJump: {Outcome: TokensFall},
	})},
	{"SQLite", "sqlite:///locks.db", suite("sqlbackend/sqlite TestSQLite", cells{
		HolderPaused: {Fenced, "integration/command TestStoppedHolderKnowsWhenItWakes"},
		LinkCut:      {Outcome: Impossible},
		Restart:      {Outcome: Impossible},
		DataLost:     {TwoHolders, "sqlbackend/sqlite TestSQLiteDataLost"},
	})},
}

// onRedis is suite for a store that forgets an idle name's last token, and
// relies on its clock for the next.
func onRedis(test string, differ cells) cells {
	row := cells{
		DataLost:  {Holds, redis + test + " HoldersKeepTheirLeases"},
		ClockJump: {Outcome: TokensFall},
	}
	maps.Copy(row, differ)
	return suite(redis+test, row)
}

// suite returns the row of one server that keeps time by its wall clock, and
// that passes the conformance suite in test, with the cells that differ.
func suite(test string, differ cells) cells {
	row := cells{
		HolderKilled: {Holds, test + " HolderProcessKilled"},
		HolderPaused: {Fenced, test + " HolderProcessPaused"},
		LinkCut:      {Holds, test + " BlackholeTwentyTimes"},
		Restart:      {Holds, test + " ServerRestarted"},
		Failover:     {Outcome: Impossible},
		ClockJump:    {Outcome: TwoHolders},
	}
	maps.Copy(row, differ)
	return row
}
