//go:build linux

package peers

import (
	"context"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/internal/testenv/servers"
)

func zkLock(t testing.TB, addrs []string, key string) peer {
	conn, _, err := zk.Connect(addrs, time.Minute, zk.WithLogInfo(false))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	l := zk.NewLock(conn, key, zk.WorldACL(zk.PermAll))
	return peer{
		lock:   func(context.Context) error { return l.Lock() },
		unlock: func(context.Context) error { return l.Unlock() },
	}
}

func curator(t testing.TB, addrs []string, key string) peer {
	classPath := servers.DebianClassPath
	for _, jar := range []string{"curator-client", "curator-framework", "curator-recipes", "guava"} {
		classPath += ":/usr/share/java/" + jar + ".jar"
	}
	return converse(t, "java", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", classPath, "testdata/CuratorLock.java", addrs[0], key)
}

func kazoo(t testing.TB, addrs []string, key string) peer {
	return converse(t, python, "testdata/kazoo_lock.py", addrs[0], key)
}
