package mysql

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// driverParams pass through. The driver minds their letter case, and a URL does not.
var driverParams = strings.Fields(`
	allowCleartextPasswords allowFallbackToPlaintext allowNativePasswords allowOldPasswords
	checkConnLiveness clientFoundRows columnsWithAlias compress connectionAttributes
	interpolateParams loc maxAllowedPacket multiStatements parseTime readTimeout rejectReadOnly
	serverPubKey timeout timeTruncate tinyInt1IsBool tls writeTimeout`)

// sessionParams are the server's variables. The driver pastes their values into
// a SET statement as they are.
var sessionParams = []string{"sql_mode", "time_zone", "transaction_isolation", "tx_isolation"}

func open(written *backend.URL) (backend.Backend, error) {
	u, err := translate(written)
	if err != nil {
		return nil, invalidURL(err)
	}
	cfg, err := parse(u)
	if err != nil {
		return nil, err
	}
	secrets, err := kit.NewSecrets(u, false)
	if err != nil {
		return nil, err
	}
	if _, err := mysql.NewConnector(cfg); err != nil {
		return nil, invalidURL(err)
	}
	db := sqlstore.Open(connector{cfg, secrets})
	e := &engine{connect: func(ctx context.Context) (*sqlstore.Conn, error) { return sqlstore.Dial(ctx, db) }}
	e.database.Store(&cfg.DBName)
	c := config("mysql://"+cfg.Addr+"/"+cfg.DBName, e, sqlstore.Connections)
	c.Close = db.Close
	return sqlstore.NewQuarantiner(c), nil
}

func parse(u *backend.URL) (*mysql.Config, error) {
	switch {
	case len(u.Hosts) > 1:
		return nil, fmt.Errorf("%w URL: %s:// takes one host, the primary", backend.ErrInvalid, u.Scheme)
	case u.Path == "":
		return nil, fmt.Errorf("%w URL: it needs a database, as in %s://localhost/mydb", backend.ErrInvalid, u.Scheme)
	}
	known := []string{"ca", "cert", "key", "socket"}
	// A request that was given up on keeps running, so its wait for a row lock is bounded.
	params := []string{"autocommit=1", "innodb_lock_wait_timeout=2", "interpolateParams=true"}
	for _, name := range driverParams {
		known = append(known, strings.ToLower(name))
		if value, ok := u.Params[strings.ToLower(name)]; ok {
			// The driver splits lists at commas before it unescapes, if it does.
			params = append(params, name+"="+strings.ReplaceAll(url.QueryEscape(value), "%2C", ","))
		}
	}
	for _, name := range sessionParams {
		if value, ok := u.Params[name]; ok {
			value = strings.Trim(value, `'"`)
			if strings.ContainsAny(value, `'\`) {
				return nil, fmt.Errorf("%w URL: the value of %s has a quote or a backslash in it", backend.ErrInvalid, name)
			}
			params = append(params, name+"="+url.QueryEscape("'"+value+"'"))
		}
	}
	if err := u.Allow(slices.Concat(known, sessionParams)...); err != nil {
		return nil, err
	}
	secure, err := u.TLS(false)
	if err != nil {
		return nil, err
	}
	if mode := strings.ToLower(u.Params["tls"]); secure != nil && !slices.Contains([]string{"", "true", "1"}, mode) {
		return nil, fmt.Errorf("%w URL: ca, cert and key ask for verified TLS, and tls=%s for something else", backend.ErrInvalid, mode)
	}

	// The credentials and the socket stay out of this text, which has no way to escape them.
	cfg, err := mysql.ParseDSN("tcp(" + u.Addrs("3306")[0] + ")/?" + strings.Join(params, "&"))
	if err != nil {
		return nil, invalidURL(err)
	}
	if socket := u.Params["socket"]; socket != "" {
		cfg.Net, cfg.Addr = "unix", socket
	}
	cfg.User, cfg.DBName = u.User, u.Path[1:]
	cfg.DialFunc, cfg.Logger = u.Dial, &mysql.NopLogger{}
	return cfg, nil
}

func invalidURL(err error) error { return fmt.Errorf("%w URL: %w", backend.ErrInvalid, err) }
