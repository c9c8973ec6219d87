package connstring

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var jdbcPrefix = regexp.MustCompile(`^(?i)jdbc:([a-z0-9]+):`)

func fromJDBC(text string) (string, error) {
	prefix := jdbcPrefix.FindStringSubmatch(text)
	driver, rest := strings.ToLower(prefix[1]), text[len(prefix[0]):]
	address, query, _ := strings.Cut(rest, "?")
	hasHost := strings.HasPrefix(address, "//")

	switch {
	case driver == "sqlite":
		return fromSQLitePath(strings.TrimPrefix(rest, "file:"))
	case driver == "postgresql" && !hasHost && !strings.ContainsAny(address, ":@"):
		address = "//localhost/" + strings.TrimPrefix(address, "/")
	case !hasHost || !slices.Contains([]string{"postgresql", "mysql", "mariadb"}, driver):
		return "", errors.New("of JDBC's URLs, write jdbc:postgresql://, jdbc:mysql://, jdbc:mariadb:// or jdbc:sqlite:/PATH")
	}

	unescape := url.QueryUnescape
	if driver == "mariadb" {
		unescape = func(value string) (string, error) { return value, nil } // its driver decodes nothing
	}
	params, err := splitQuery(query, unescape)
	if err != nil {
		return "", err
	}
	switch driver {
	case "postgresql":
		params = withPostgresTLS(params)
	case "mysql":
		params = withMySQLTLS(params)
	}
	return withParams(driver+":"+address, params)
}

// withPostgresTLS keeps JDBC's meaning of ssl=true, which is to verify the server. To pgx it only means to encrypt.
func withPostgresTLS(params []param) []param {
	params = slices.DeleteFunc(params, func(p param) bool { return p.key == "sslmode" && p.value == "" })
	isOn := func(p param) bool { return p.key == "ssl" && (p.value == "" || strings.EqualFold(p.value, "true")) }
	at := slices.IndexFunc(params, isOn)
	switch {
	case at < 0:
	case slices.ContainsFunc(params, func(p param) bool { return p.key == "sslmode" }):
		params = slices.Delete(params, at, at+1)
	default:
		params[at] = param{"sslmode", "verify-full"}
	}
	return params
}

var tlsKey = regexp.MustCompile(`^(?:ssl.*|usessl|serversslcert|tls|ca|cert|key)$`)

// withMySQLTLS keeps Connector/J's default, which is to use TLS if the server has it.
func withMySQLTLS(params []param) []param {
	if slices.ContainsFunc(params, func(p param) bool { return tlsKey.MatchString(p.key) }) {
		return params
	}
	return append(params, param{"sslmode", "preferred"})
}
