package postgres

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/anylock/anylock/internal/connstring"
)

// vocabulary has the parameters of libpq, JDBC, Prisma, SQLAlchemy, Rails and golang-migrate that pgx lacks.
var vocabulary = connstring.Vocabulary{
	Aliases: map[string]string{
		"currentschema": "search_path", "schema_search_path": "search_path",
		"applicationname": "application_name", "connecttimeout": "connect_timeout", "channelbinding": "channel_binding",
	},
	Ignored: strings.Fields(`
		keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout
		fallback_application_name sslcompression load_balance_hosts
		assumeminserverversion autosave binarytransfer defaultrowfetchsize loadbalancehosts loggerlevel logintimeout
		preferquerymode preparedstatementcachequeries preparethreshold rewritebatchedinserts sockettimeout
		stringtype tcpkeepalive
		pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size
		max_connection_lifetime max_idle_connection_lifetime
		prepared_statement_cache_size pool encoding prepared_statements supa
		x-migrations-table x-migrations-table-quoted x-multi-statement x-multi-statement-max-size x-statement-timeout`),
}

// refusals say what to write for a parameter that cannot be honoured.
var refusals = map[string]string{
	"hostaddr":    "write host in place of hostaddr",
	"sslfactory":  "in place of sslfactory, write sslmode=verify-full, or sslmode=require to accept any certificate",
	"sslidentity": "in place of sslidentity, give PEM files as cert and key",
}

// translate returns written as pgx would have it, and apart from that the search path that schema asks for.
func translate(written map[string]string) (params map[string]string, schemaPath string, err error) {
	params, err = vocabulary.Translate(written)
	if err != nil {
		return nil, "", err
	}
	for _, key := range slices.Sorted(maps.Keys(refusals)) {
		if _, given := params[key]; given {
			return nil, "", errors.New(refusals[key])
		}
	}
	if err := translateTLS(params); err != nil {
		return nil, "", err
	}
	switch strings.ToLower(connstring.Take(params, "targetservertype")) {
	case "", "any", "primary", "master", "preferprimary": // of several hosts, the primary is the default
	default:
		return nil, "", errors.New("locks are taken on the primary, so write targetServerType=primary")
	}
	schemaPath, err = takeSchema(params)
	return params, schemaPath, err
}

func translateTLS(params map[string]string) error {
	switch strings.ToLower(connstring.Take(params, "gssencmode")) {
	case "", "disable", "prefer":
	default:
		return errors.New("the driver has no GSSAPI encryption; in place of gssencmode, write sslmode=verify-full")
	}

	mode := strings.ToLower(params["sslmode"])
	switch ssl := strings.ToLower(params["ssl"]); ssl {
	case "":
	case "true":
		params["ssl"] = ssl // pgx reads this one
	case "false", "0":
		delete(params, "ssl")
	case "disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify": // asyncpg's name for sslmode
		if mode != "" && mode != ssl {
			return errors.New("ssl and sslmode mean the same, and differ; keep one")
		}
		delete(params, "ssl")
		mode = ssl
	default:
		return fmt.Errorf("in place of ssl=%q, write sslmode=verify-full", ssl)
	}
	if mode == "no-verify" { // node-postgres
		mode = "require"
	}

	switch accept := strings.ToLower(connstring.Take(params, "sslaccept")); { // Prisma
	case accept == "" || accept == "accept_invalid_certs":
	case accept != "strict":
		return fmt.Errorf("sslaccept=%q is neither strict nor accept_invalid_certs", accept)
	case mode != "disable":
		mode = "verify-full"
	}
	if mode != "" {
		params["sslmode"] = mode
	}
	return nil
}

// takeSchema reads Prisma's schema, which is one name in its exact letter case.
func takeSchema(params map[string]string) (path string, err error) {
	schema := connstring.Take(params, "schema")
	if schema == "" {
		return "", nil
	}
	path = schema
	if !slices.Equal(parsePath(path), []string{schema}) {
		path = identifier(schema)
	}
	other, hasOther := params["search_path"]
	switch {
	case schema == "$user":
		return "", errors.New("schema must name one schema, the same for every role")
	case hasOther && !slices.Equal(parsePath(other), []string{schema}), strings.Contains(params["options"], "search"):
		return "", errors.New("schema and search_path both say where the tables are; keep one")
	}
	return path, nil
}
