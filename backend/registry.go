package backend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Opener makes a backend from a URL. It must not wait for the store, and it
// refuses a parameter that it does not know: see [URL.Allow].
type Opener func(u *URL) (Backend, error)

var registry = struct {
	sync.RWMutex
	openers map[string]Opener
}{openers: map[string]Opener{}}

// packages tells a program that forgot an import which one it needs.
var packages = map[string]string{
	"memory": "membackend",
	"sqlite": "sqlbackend/sqlite",
	"redis":  "redisbackend", "rediss": "redisbackend", "valkey": "redisbackend", "valkeys": "redisbackend",
	"redis+sentinel": "redisbackend", "rediss+sentinel": "redisbackend",
	"redis+cluster": "redisbackend", "rediss+cluster": "redisbackend",
	"redis+unix": "redisbackend",
	"redlock":    "redisbackend", "redlocks": "redisbackend",
	"etcd": "etcdbackend", "etcds": "etcdbackend",
	"zk": "zkbackend", "zks": "zkbackend", "zookeeper": "zkbackend",
	"postgres": "sqlbackend/postgres", "postgresql": "sqlbackend/postgres",
	"mysql": "sqlbackend/mysql", "mariadb": "sqlbackend/mysql",
	"kubernetes": "kubebackend", "k8s": "kubebackend",
	"nats": "natsbackend",
	"s3":   "s3backend",
}

// Register makes open serve the given lower-case URL schemes. An adapter calls
// it from init. It panics if a scheme is taken.
func Register(open Opener, schemes ...string) {
	registry.Lock()
	defer registry.Unlock()
	for _, scheme := range schemes {
		if registry.openers[scheme] != nil {
			panic("anylock: two adapters registered for " + scheme + "://")
		}
		registry.openers[scheme] = open
	}
}

func isRegistered(scheme string) bool {
	registry.RLock()
	defer registry.RUnlock()
	return registry.openers[scheme] != nil
}

// Open makes a backend with the adapter that is registered for u's scheme.
func Open(u *URL) (Backend, error) {
	registry.RLock()
	open := registry.openers[u.Scheme]
	known := slices.Sorted(maps.Keys(registry.openers))
	registry.RUnlock()

	switch pkg := packages[u.Scheme]; {
	case open != nil:
		return openWith(open, *u)
	case pkg != "":
		return nil, invalidURL(`%s:// needs import _ "github.com/anylock/anylock/%s"`, u.Scheme, pkg)
	case len(known) == 0:
		return nil, invalidURL(`unknown scheme %q, and no adapter is imported: import _ "github.com/anylock/anylock/all"`, u.Scheme)
	default:
		return nil, invalidURL("unknown scheme %q; the known ones are %s", u.Scheme, strings.Join(known, ", "))
	}
}

func openWith(open Opener, u URL) (Backend, error) {
	u.TTL = cmp.Or(u.TTL, DefaultTTL)
	b, err := open(&u)
	if err != nil {
		return nil, err
	}
	if q, ok := b.(Quarantiner); ok && u.Quarantine != 0 {
		q.SetQuarantine(max(u.Quarantine, 0))
	}
	return b, nil
}

func invalidURL(format string, args ...any) error {
	return fmt.Errorf("%w URL: "+format, append([]any{ErrInvalid}, args...)...)
}
