package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

var (
	// tlsParams maps the parameters that every store has to pgx's.
	tlsParams = map[string]string{"ca": "sslrootcert", "cert": "sslcert", "key": "sslkey"}
	// driverParams pass through. pgx would send any other to the server as a
	// setting, so that a misspelt one would fail late; options takes those.
	driverParams = strings.Fields(`
		host port dbname database user password passfile service servicefile connect_timeout target_session_attrs
		sslmode sslrootcert sslcert sslkey sslpassword sslcertmode sslsni sslnegotiation ssl
		channel_binding require_auth krbspn krbsrvname min_protocol_version max_protocol_version
		default_query_exec_mode statement_cache_capacity description_cache_capacity
		options application_name search_path role timezone client_encoding default_transaction_isolation
		statement_timeout lock_timeout idle_in_transaction_session_timeout`)
	// poolParams size an application's pgxpool. They are ignored, so that its URL works here too.
	poolParams = strings.Fields(`
		pool_max_conns pool_min_conns pool_min_idle_conns pool_max_conn_lifetime
		pool_max_conn_lifetime_jitter pool_max_conn_idle_time pool_health_check_period pool_ping_timeout`)
)

func open(written *backend.URL) (backend.Backend, error) {
	params, schemaPath, err := translate(written.Params)
	if err != nil {
		return nil, fmt.Errorf("%w URL: %w", backend.ErrInvalid, err)
	}
	u := *written
	u.Params = params
	cfg, err := parse(&u)
	if err != nil {
		return nil, err
	}
	// The schema only places the tables. It is not sent as a setting, which PgBouncer would refuse.
	placed := cfg.Copy()
	if schemaPath != "" {
		placed.RuntimeParams["search_path"] = schemaPath
	}
	e := newEngine(configuredPath(placed))
	e.source = urlSource(u, cfg)
	return sqlstore.NewQuarantiner(e.config(storeName(placed))), nil
}

func parse(u *backend.URL) (*pgx.ConnConfig, error) {
	if err := u.Allow(slices.Concat(slices.Sorted(maps.Keys(tlsParams)), driverParams, poolParams)...); err != nil {
		return nil, err
	}
	params := map[string]string{"default_query_exec_mode": "exec"} // a pooler may not keep prepared statements
	if len(u.Hosts) > 1 || strings.Contains(u.Params["host"], ",") {
		params["target_session_attrs"] = "read-write"
		params["connect_timeout"] = "2" // for each host, so that a silent one leaves time for the next
	}
	if secure, err := u.TLS(false); err != nil {
		return nil, err
	} else if secure != nil {
		params["sslmode"] = "verify-full"
		if mode := strings.ToLower(u.Params["sslmode"]); mode == "disable" || mode == "allow" || mode == "prefer" {
			return nil, fmt.Errorf("%w URL: ca, cert and key ask for TLS, but sslmode=%s does not insist on it", backend.ErrInvalid, mode)
		}
	}
	for key, value := range u.Params {
		if key == "sslmode" {
			value = strings.ToLower(value)
		}
		if !slices.Contains(poolParams, key) {
			params[cmp.Or(tlsParams[key], key)] = value
		}
	}
	if u.User != "" && params["user"] == "" {
		params["user"] = u.User
	}
	// The password stays out of the text, which errors quote.
	password := cmp.Or(params["password"], u.Password)
	delete(params, "password")

	hosts := make([]string, len(u.Hosts))
	for i, host := range u.Hosts {
		hosts[i] = strings.NewReplacer("%", "%25", "/", "%2F").Replace(host) // an IPv6 zone, a socket's folder
	}
	query := url.Values{}
	for key, value := range params {
		query.Set(key, value)
	}
	cfg, err := pgx.ParseConfig("postgres://" + strings.Join(hosts, ",") + "/" + url.PathEscape(strings.TrimPrefix(u.Path, "/")) +
		"?" + strings.ReplaceAll(query.Encode(), "+", "%20"))
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parseErr.ConnString = u.String()
	}
	if err != nil && params["sslcert"] != "" && params["sslkey"] == "" {
		err = fmt.Errorf("%w; if sslcert is the server's authority, as it is to Prisma, write ca", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w URL: %w", backend.ErrInvalid, err)
	}
	cfg.Password = cmp.Or(password, cfg.Password)
	if u.Dial != nil {
		cfg.DialFunc = u.Dial
		cfg.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	}
	return cfg, nil
}

// storeName has what decides which tables a connection reaches.
func storeName(cfg *pgx.ConnConfig) string {
	addrs := []string{net.JoinHostPort(cfg.Host, strconv.Itoa(int(cfg.Port)))}
	for _, f := range cfg.Fallbacks {
		addrs = append(addrs, net.JoinHostPort(f.Host, strconv.Itoa(int(f.Port))))
	}
	name := "postgres://" + strings.Join(slices.Compact(addrs), ",") + "/" + cmp.Or(cfg.Database, cfg.User)
	if path := cfg.RuntimeParams["search_path"]; path != "" {
		name += "?search_path=" + path
	}
	return name
}
