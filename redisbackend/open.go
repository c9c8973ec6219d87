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
)

func init() {
	backend.Register(openServer, "redis", "rediss", "valkey", "valkeys")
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
func parseTarget(u *backend.URL, own ...string) (*target, error) {
	if err := u.Allow(slices.Concat(own, []string{"ca", "cert", "key", "skip_verify", "db"}, driverParams)...); err != nil {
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

	scheme, _, _ := strings.Cut(u.Scheme, "+")
	secrets, err := kit.NewSecrets(u, slices.Contains([]string{"rediss", "valkeys", "redlocks"}, scheme))
	if err != nil {
		return nil, err
	}
	skipVerify, err := switchParam(u, "skip_verify")
	if skipVerify && secrets.TLS() == nil {
		return nil, invalidURL("skip_verify is for TLS, which %s:// does not use; write its scheme for TLS, such as rediss://", u.Scheme)
	}
	user := u.User
	opts.DB, opts.Dialer = db, dialer(u.Dial, opts.DialTimeout, secrets, skipVerify)
	opts.CredentialsProvider = func() (string, string) { return user, secrets.Password() }
	return &target{opts}, err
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
	maxTTL, err := time.ParseDuration(cmp.Or(strings.ToLower(u.Params["max_ttl"]), defaultMaxTTL.String()))
	if err != nil || maxTTL <= 0 {
		return nil, invalidURL("max_ttl=%q is not a positive duration with a unit, such as 60s", u.Params["max_ttl"])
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
