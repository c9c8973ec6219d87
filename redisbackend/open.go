package redisbackend

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/anylock/anylock/backend"
)

func init() {
	backend.Register(openServer, "redis", "rediss", "valkey", "valkeys")
	backend.Register(openSentinel, "redis+sentinel", "rediss+sentinel")
	backend.Register(openCluster, "redis+cluster", "rediss+cluster")
	backend.Register(openRedlock, "redlock", "redlocks")
}

// driverParams are the parameters that go to the driver as they are. Those that
// would send commands to replicas are left out.
var driverParams = []string{
	"client_name", "protocol", "auth_empty_password", "disable_identity", "identity_suffix",
	"dial_timeout", "dialer_retries", "dialer_retry_timeout", "read_timeout", "write_timeout", "context_timeout_enabled",
	"max_retries", "min_retry_backoff", "max_retry_backoff", "read_buffer_size", "write_buffer_size",
	"pool_size", "pool_fifo", "pool_timeout", "min_idle_conns", "max_idle_conns", "max_active_conns", "max_concurrent_dials",
	"pipeline_pool_size", "pipeline_min_idle_conns", "pipeline_read_buffer_size", "pipeline_write_buffer_size",
	"conn_max_idle_time", "conn_max_lifetime", "conn_max_lifetime_jitter", "conn_max_lifetime_reap_interval",
}

// target is what the URLs of all deployments have in common.
type target struct {
	db   int
	dial dialFunc
	tls  *tls.Config
	// driverURL carries the driver's parameters, and no password for its errors to quote.
	driverURL string
}

// parseTarget reads u, which may also have the parameters own.
func parseTarget(u *backend.URL, own ...string) (*target, error) {
	if err := u.Allow(slices.Concat(own, []string{"ca", "cert", "key", "skip_verify", "db"}, driverParams)...); err != nil {
		return nil, err
	}
	query := url.Values{"context_timeout_enabled": {"true"}, "dialer_retries": {"1"}}
	if strings.Contains(u.Scheme, "+") {
		// The driver waits this long for a frozen node before it asks another who the primary is.
		query.Set("read_timeout", "2s")
	}
	for _, name := range driverParams {
		if value, ok := u.Params[name]; ok && (name == "client_name" || name == "identity_suffix") {
			query.Set(name, value)
		} else if ok {
			query.Set(name, strings.ToLower(value))
		}
	}

	path, param := strings.TrimPrefix(u.Path, "/"), u.Params["db"]
	if path != "" && param != "" && path != param {
		return nil, invalidURL("it names two databases, %q and db=%q", path, param)
	}
	db, err := strconv.Atoi(cmp.Or(path, param, "0"))
	if err != nil || db < 0 {
		return nil, invalidURL("the database %q is not a number, as in redis://host:6379/0", cmp.Or(path, param))
	}

	scheme, _, _ := strings.Cut(u.Scheme, "+")
	config, err := u.TLS(slices.Contains([]string{"rediss", "valkeys", "redlocks"}, scheme))
	if err != nil {
		return nil, err
	}
	skipVerify, err := switchParam(u, "skip_verify")
	if config != nil {
		config.InsecureSkipVerify = skipVerify
	} else if skipVerify {
		return nil, invalidURL("skip_verify is for TLS, which %s:// does not use; write its scheme for TLS, such as rediss://", u.Scheme)
	}
	t := &target{db: db, dial: u.Dial, tls: config, driverURL: "redis://localhost?" + query.Encode()}
	if t.dial == nil {
		t.dial = new(net.Dialer).DialContext
	}
	return t, err
}

func (t *target) options(u *backend.URL, addr string) (*redis.Options, error) {
	opts, err := redis.ParseURL(t.driverURL)
	if err != nil {
		return nil, invalidURL("%w", err)
	}
	opts.Addr, opts.DB, opts.Username, opts.Password = addr, t.db, u.User, u.Password
	opts.Dialer, opts.MaintNotificationsConfig = dialer(t.dial, t.tls), noMaintenance()
	return opts, nil
}

// noMaintenance turns off a handshake of Redis Enterprise's, which the driver
// would try on every connection.
func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone}
}

func openServer(u *backend.URL) (backend.Backend, error) {
	if len(u.Hosts) > 1 {
		return nil, invalidURL("%s:// takes one host; for several, use redis+sentinel://, redis+cluster:// or redlock://", u.Scheme)
	}
	t, err := parseTarget(u, "replicas")
	if err != nil {
		return nil, err
	}
	opts, err := t.options(u, u.Addrs("6379")[0])
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	n := t.connect(*opts, config)
	return newStore("redis://"+address(n.client), n, config, n.client), nil
}

// connect returns a node with clients of its own.
func (t *target) connect(opts redis.Options, config nodeConfig) *node {
	for i := range config.direct {
		config.direct[i] = newDirect(opts, t.dial, t.tls)
	}
	config.owned = true
	return newNode(redis.NewClient(&opts), config)
}

func openSentinel(u *backend.URL) (backend.Backend, error) {
	t, err := parseTarget(u, "master_name", "replicas", "sentinel_username", "sentinel_password")
	if err != nil {
		return nil, err
	}
	opts, err := redis.ParseFailoverURL(t.driverURL)
	if err != nil {
		return nil, invalidURL("%w", err)
	}
	opts.MasterName = u.Params["master_name"]
	if opts.MasterName == "" {
		return nil, invalidURL("%s:// needs master_name, the name under which the sentinels watch the primary", u.Scheme)
	}
	opts.SentinelAddrs, opts.DB, opts.Dialer = u.Addrs("26379"), t.db, dialer(t.dial, t.tls)
	opts.Username, opts.Password = u.User, u.Password
	opts.SentinelUsername, opts.SentinelPassword = u.Params["sentinel_username"], u.Params["sentinel_password"]
	name := fmt.Sprintf("redis+sentinel://%s/%d?master_name=%s", sorted(opts.SentinelAddrs), t.db, url.QueryEscape(opts.MasterName))
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	server, err := t.options(u, "")
	if err != nil {
		return nil, err
	}
	at := func(addr string) redis.Options {
		o := *server
		o.Addr, o.MaintNotificationsConfig = addr, noMaintenance()
		return o
	}
	dialSentinel := func(addr string) *redis.Client {
		o := at(addr)
		o.DB, o.Username, o.Password = 0, opts.SentinelUsername, opts.SentinelPassword
		o.MinIdleConns, o.MaxRetries = 0, -1
		return redis.NewClient(&o)
	}
	connect := func(addr string) *node { return t.connect(at(addr), config) }

	subscriber := redis.NewFailoverClient(opts)
	s := newStore(name, newSentinels(opts.MasterName, u.Addrs("26379"), config.quarantine, dialSentinel, connect), config, subscriber)
	s.owned = []redis.UniversalClient{subscriber}
	return s, nil
}

func openCluster(u *backend.URL) (backend.Backend, error) {
	t, err := parseTarget(u, "replicas")
	if err != nil {
		return nil, err
	}
	if t.db != 0 {
		return nil, invalidURL("a Cluster has only database 0, not %d", t.db)
	}
	opts, err := redis.ParseClusterURL(t.driverURL)
	if err != nil {
		return nil, invalidURL("%w", err)
	}
	opts.Addrs, opts.Username, opts.Password = u.Addrs("6379"), u.User, u.Password
	opts.Dialer, opts.MaintNotificationsConfig = dialer(t.dial, t.tls), noMaintenance()
	opts.TLSConfig = t.tls // only so that the driver reads the nodes' TLS ports from the map
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	client := redis.NewClusterClient(opts)
	s := newStore("redis+cluster://"+sorted(opts.Addrs), newCluster(client, config), config, client)
	s.owned = []redis.UniversalClient{client}
	return s, nil
}

func openRedlock(u *backend.URL) (backend.Backend, error) {
	t, err := parseTarget(u, "max_ttl")
	if err != nil {
		return nil, err
	}
	maxTTL, err := time.ParseDuration(cmp.Or(strings.ToLower(u.Params["max_ttl"]), defaultMaxTTL.String()))
	if err != nil || maxTTL <= 0 {
		return nil, invalidURL("max_ttl=%q is not a positive duration with a unit, such as 60s", u.Params["max_ttl"])
	}
	var clients []*redis.Client
	for _, addr := range u.Addrs("6379") {
		opts, err := t.options(u, addr)
		if err != nil {
			return nil, err // the first fails, or none
		}
		clients = append(clients, redis.NewClient(opts))
	}
	r, err := newRedlock(clients, WithMaxTTL(maxTTL))
	if err != nil {
		for _, client := range clients {
			_ = client.Close()
		}
		return nil, err
	}
	r.owned = r.hints.sources
	return r, nil
}

func parseConfig(u *backend.URL) (nodeConfig, error) {
	replicas, err := strconv.Atoi(cmp.Or(u.Params["replicas"], "0"))
	if err != nil || replicas < 0 {
		return nodeConfig{}, invalidURL("replicas=%q is not a number of replicas", u.Params["replicas"])
	}
	return newConfig(WithReplicas(replicas))
}

func switchParam(u *backend.URL, name string) (bool, error) {
	value, ok := u.Params[name]
	if !ok {
		return false, nil
	}
	switch strings.ToLower(value) {
	case "on", "true", "yes", "1":
		return true, nil
	case "off", "false", "no", "0":
		return false, nil
	}
	return false, invalidURL("%s=%q is neither on nor off", name, value)
}

func invalidURL(format string, args ...any) error {
	return fmt.Errorf("%w URL: "+format, append([]any{backend.ErrInvalid}, args...)...)
}
