package guarantees

import "maps"

const (
	redis     = "integration/redis "
	etcd      = "integration/etcd "
	zookeeper = "integration/zookeeper "
	sql       = "integration/sql "
)

type cells = map[Event]Cell

// Deployments lists the table's rows.
var Deployments = []Deployment{
	{"Redis, `appendfsync always`", "redis://h", suite(redis+"TestRedis", cells{
		DataLost: {TwoHolders, redis + "TestRedisDataLost"},
	})},
	{"Redis, no persistence", "redis://h", suite(redis+"TestRedis", cells{
		Restart:  {TwoHolders, redis + "TestRedisDataLost"},
		DataLost: {TwoHolders, redis + "TestRedisDataLost"},
	})},
	{"Sentinel", "redis+sentinel://h?master_name=m", suite(redis+"TestSentinel", cells{
		Failover: {TwoHolders, redis + "TestSentinelFailover"},
		DataLost: {TwoHolders, redis + "TestSentinelDataLost"},
	})},
	{"Sentinel, `replicas=N`", "redis+sentinel://h?master_name=m&replicas=1", suite(redis+"TestSentinelReplicas", cells{
		Failover: {Holds, redis + "TestSentinelFailover"},
		DataLost: {TwoHolders, redis + "TestSentinelDataLost"},
	})},
	{"Cluster", "redis+cluster://h", suite(redis+"TestCluster", cells{
		Failover: {TwoHolders, redis + "TestClusterFailover"},
		DataLost: {TwoHolders, redis + "TestClusterDataLost"},
	})},
	{"Cluster, `replicas=N`", "redis+cluster://h?replicas=1", suite(redis+"TestClusterReplicas", cells{
		Failover: {Holds, redis + "TestClusterFailover"},
		DataLost: {TwoHolders, redis + "TestClusterDataLost"},
	})},
	{"Redlock", "redlock://a,b,c", suite(redis+"TestRedlock", cells{
		Failover: {Holds, redis + "TestRedlockFailover"},
		DataLost: {Holds, redis + "TestRedlockDataLost"},
	})},
	{"Redlock, `quarantine=off`", "redlock://a,b,c?quarantine=off", suite(redis+"TestRedlockUnguarded", cells{
		Failover: {Holds, redis + "TestRedlockFailover"},
		DataLost: {TokensFall, redis + "TestRedlockWithoutQuarantine"},
	})},
	{"etcd, one member", "etcd://h", suite(etcd+"TestEtcd", cells{
		DataLost:  {TokensFall, etcd + "TestEtcdDataLost"},
		ClockJump: {Outcome: Holds},
	})},
	{"etcd, three members", "etcd://a,b,c", suite(etcd+"TestEtcdCluster", cells{
		Failover:  {Holds, etcd + "TestEtcdClusterFailover"},
		DataLost:  {TokensFall, etcd + "TestEtcdClusterDataLost"},
		ClockJump: {Outcome: Holds},
	})},
	{"ZooKeeper, one server", "zk://h", suite(zookeeper+"TestZooKeeper", cells{
		DataLost:  {TokensFall, zookeeper + "TestZooKeeperDataLost"},
		ClockJump: {Outcome: Holds},
	})},
	{"ZooKeeper, three servers", "zk://a,b,c", suite(zookeeper+"TestZooKeeperEnsemble", cells{
		Failover:  {Holds, zookeeper + "TestZooKeeperEnsembleFailover"},
		DataLost:  {TokensFall, zookeeper + "TestZooKeeperEnsembleDataLost"},
		ClockJump: {Outcome: Holds},
	})},
	{"PostgreSQL", "postgres://h/db", suite(sql+"TestPostgres", cells{
		DataLost: {TwoHolders, sql + "TestPostgresDataLost"},
	})},
	{"PostgreSQL, asynchronous standby", "postgres://a,b/db", suite(sql+"TestPostgres", cells{
		Failover: {TwoHolders, sql + "TestPostgresFailover"},
		DataLost: {TwoHolders, sql + "TestPostgresDataLost"},
	})},
	{"PostgreSQL, synchronous standby", "postgres://a,b/db", suite(sql+"TestPostgres", cells{
		Failover: {Holds, sql + "TestPostgresSynchronousFailover"},
		DataLost: {TwoHolders, sql + "TestPostgresDataLost"},
	})},
	{"PostgreSQL behind PgBouncer", "postgres://h:6432/db", suite(sql+"TestPgBouncer", cells{
		DataLost: {TwoHolders, sql + "TestPgBouncerDataLost"},
	})},
	{"MariaDB", "mysql://h/db", suite(sql+"TestMariaDB", cells{
		Failover: {TwoHolders, sql + "TestMariaDBFailover"},
		DataLost: {TwoHolders, sql + "TestMariaDBDataLost"},
	})},
	{"SQLite", "sqlite:///locks.db", suite("sqlbackend/sqlite TestSQLite", cells{
		HolderPaused: {Fenced, "integration/command TestStoppedHolderKnowsWhenItWakes"},
		LinkCut:      {Outcome: Impossible},
		Restart:      {Outcome: Impossible},
		DataLost:     {TwoHolders, "sqlbackend/sqlite TestSQLiteDataLost"},
	})},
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
