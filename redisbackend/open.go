package redisbackend

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/connstring"
)

func init() {
	backend.Register(openServer, "redis", "rediss", "valkey", "valkeys")
	backend.Register(openSocket, "redis+unix")
	backend.Register(openSentinel, "redis+sentinel", "rediss+sentinel")
	backend.Register(openCluster, "redis+cluster", "rediss+cluster")
	backend.Register(openRedlock, "redlock", "redlocks")
}

// driverParams are the parameters that the driver parses, so that a URL made for it opens.
// Those that would send commands to replicas are left out. See dial for the ones that count.
var driverParams = []string{
	"client_name", "protocol", "auth_empty_password", "disable_identity", "identity_suffix",
	"dial_timeout", "dialer_retries", "dialer_retry_timeout", "read_timeout", "write_timeout", "context_timeout_enabled",
	"max_retries", "min_retry_backoff", "max_retry_backoff", "read_buffer_size", "write_buffer_size",
	"pool_size", "pool_fifo", "pool_timeout", "min_idle_conns", "max_idle_conns", "max_active_conns", "max_concurrent_dials",
	"pipeline_pool_size", "pipeline_min_idle_conns", "pipeline_read_buffer_size", "pipeline_write_buffer_size",
	"conn_max_idle_time", "conn_max_lifetime", "conn_max_lifetime_jitter", "conn_max_lifetime_reap_interval",
}

// target is what the URLs of all deployments have in common: how to connect to a server.
type target struct{ opts *redis.Options }

// at returns the options for the server at addr.
func (t target) at(addr string) *redis.Options {
	opts := *t.opts
	opts.Addr = addr
	return &opts
}

// parseTarget reads u, which may also have the parameters own.
func parseTarget(written *backend.URL, own ...string) (*target, error) {
	u, err := translate(written)
	if err != nil {
		return nil, invalidURL("%w", err)
	}
	if err := u.Allow(slices.Concat(own, []string{"ca", "cert", "key", "ssl", "skip_verify", "db"}, driverParams)...); err != nil {
		return nil, err
	}
	query := url.Values{}
	for _, name := range driverParams {
		if value, ok := u.Params[name]; ok && (name == "client_name" || name == "identity_suffix") {
			query.Set(name, value)
		} else if ok {
			query.Set(name, strings.ToLower(value))
		}
	}

	// The driver gets no password for its errors to quote.
	opts, err := redis.ParseURL("redis://localhost?" + query.Encode())
	if err != nil {
		return nil, invalidURL("%w", err)
	}

	path, param := strings.TrimPrefix(u.Path, "/"), u.Params["db"]
	if path != "" && param != "" && path != param {
		return nil, invalidURL("it names two databases, %q and db=%q", path, param)
	}
	db, err := strconv.Atoi(cmp.Or(path, param, "0"))
	if err != nil || db < 0 {
		return nil, invalidURL("the database %q is not a number, as in redis://host:6379/0", cmp.Or(path, param))
	}

	secrets, skipVerify, err := parseSecrets(u)
	if err != nil {
		return nil, err
	}
	user := u.User
	opts.DB, opts.Dialer = db, dialer(u.Dial, opts.DialTimeout, secrets, skipVerify)
	opts.CredentialsProvider = func() (string, string) { return user, secrets.Password() }
	return &target{opts}, nil
}

// parseSecrets reads the password, and whether and how to use TLS.
func parseSecrets(u *backend.URL) (secrets *kit.Secrets, skipVerify bool, err error) {
	ssl, hasSSL, err := connstring.TakeSwitch(u.Params, "ssl")
	if err != nil {
		return nil, false, invalidURL("%w", err)
	}
	skipVerify, _, err = connstring.TakeSwitch(u.Params, "skip_verify")
	if err != nil {
		return nil, false, invalidURL("%w", err)
	}
	scheme, _, _ := strings.Cut(u.Scheme, "+")
	secrets, err = kit.NewSecrets(u, ssl || slices.Contains([]string{"rediss", "valkeys", "redlocks"}, scheme))
	if err != nil {
		return nil, false, err
	}
	switch secure := secrets.TLS() != nil; {
	case secure && hasSSL && !ssl:
		return nil, false, invalidURL("it turns TLS both on and off; keep one")
	case secure && u.Scheme == "redis+unix":
		return nil, false, invalidURL("Redis has no TLS on a Unix socket")
	case !secure && skipVerify:
		return nil, false, invalidURL("skip_verify is for TLS, which %s:// does not use; write its scheme for TLS, such as rediss://", u.Scheme)
	}
	return secrets, skipVerify, nil
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialer connects with dial, if that is not nil, and adds TLS if secrets have it.
func dialer(dial dialFunc, timeout time.Duration, secrets *kit.Secrets, skipVerify bool) dialFunc {
	if dial == nil {
		dial = (&net.Dialer{Timeout: max(timeout, 0)}).DialContext
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		config := secrets.TLS()
		if config == nil {
			return socket, nil
		}
		config.ServerName, _, _ = net.SplitHostPort(addr)
		config.InsecureSkipVerify = skipVerify
		return tls.Client(socket, config), nil
	}
}

func openServer(u *backend.URL) (backend.Backend, error) {
	if len(u.Hosts) > 1 {
		return nil, invalidURL("%s:// takes one host; for several, use redis+sentinel://, redis+cluster:// or redlock://", u.Scheme)
	}
	t, err := parseTarget(u, "replicas")
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	addr := u.Addrs("6379")[0]
	return newStore(fmt.Sprintf("redis://%s/%d", addr, t.opts.DB), newNode(addr, t.at(addr), config), config), nil
}

func openSocket(u *backend.URL) (backend.Backend, error) {
	if len(u.Hosts) > 0 || u.Path == "" {
		return nil, invalidURL("a socket takes an absolute path and no host, as in unix:///run/redis/redis.sock?db=0")
	}
	settings := *u
	settings.Path = "" // it is the socket, not the database
	t, err := parseTarget(&settings, "replicas")
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	t.opts.Network = "unix"
	return newStore(fmt.Sprintf("redis://%s/%d", u.Path, t.opts.DB), newNode(u.Path, t.at(u.Path), config), config), nil
}

func openSentinel(u *backend.URL) (backend.Backend, error) {
	t, err := parseTarget(u, "master_name", "replicas", "sentinel_username", "sentinel_password")
	if err != nil {
		return nil, err
	}
	masterName, addrs := u.Params["master_name"], u.Addrs("26379")
	if masterName == "" {
		return nil, invalidURL("%s:// needs master_name, the name under which the sentinels watch the primary", u.Scheme)
	}
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	sentinel := target{t.at("")}
	sentinel.opts.DB, sentinel.opts.CredentialsProvider = 0, nil
	sentinel.opts.Username, sentinel.opts.Password = u.Params["sentinel_username"], u.Params["sentinel_password"]
	name := fmt.Sprintf("redis+sentinel://%s/%d?master_name=%s", sorted(addrs), t.opts.DB, url.QueryEscape(masterName))
	return newStore(name, newSentinels(masterName, addrs, config, t.at, sentinel.at), config), nil
}

func openCluster(u *backend.URL) (backend.Backend, error) {
	t, err := parseTarget(u, "replicas")
	if err != nil {
		return nil, err
	}
	if t.opts.DB != 0 {
		return nil, invalidURL("a Cluster has only database 0, not %d", t.opts.DB)
	}
	config, err := parseConfig(u)
	if err != nil {
		return nil, err
	}
	seeds := u.Addrs("6379")
	return newStore("redis+cluster://"+sorted(seeds), newCluster(seeds, config, t.at), config), nil
}

func openRedlock(u *backend.URL) (backend.Backend, error) {
	t, err := parseTarget(u, "max_ttl")
	if err != nil {
		return nil, err
	}
	maxTTL, err := connstring.Duration(cmp.Or(u.Params["max_ttl"], defaultMaxTTL.String()))
	if err != nil || maxTTL <= 0 {
		return nil, invalidURL("max_ttl=%q is not a positive duration, such as 60s", u.Params["max_ttl"])
	}
	var nodes []*redis.Options
	for _, addr := range u.Addrs("6379") {
		nodes = append(nodes, t.at(addr))
	}
	r, err := newRedlock(nodes, WithMaxTTL(maxTTL))
	if err != nil {
		return nil, err
	}
	return r, nil
}

func parseConfig(u *backend.URL) (nodeConfig, error) {
	replicas, err := strconv.Atoi(cmp.Or(u.Params["replicas"], "0"))
	if err != nil || replicas < 0 {
		return nodeConfig{}, invalidURL("replicas=%q is not a number of replicas", u.Params["replicas"])
	}
	return newConfig(WithReplicas(replicas))
}

func invalidURL(format string, args ...any) error {
	return fmt.Errorf("%w URL: "+format, append([]any{backend.ErrInvalid}, args...)...)
}
