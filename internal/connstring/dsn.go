package connstring

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// DSN is what go-sql-driver/mysql finds in a connection string before its parameters.
type DSN struct{ User, Password, Network, Address, Database string }

// ParseDSN is that driver's parser. The MySQL adapter sets it from init, so that
// only programs that import the adapter have the driver.
var ParseDSN func(text string) (DSN, error)

// dsnShape matches user:password@network(address)/database, and then the query.
var dsnShape = regexp.MustCompile(`(?s)^((?:.*@(?:` + dsnAddress + `|tcp|unix)?|` + dsnAddress + `)/[^/?@]*)(?:\?(.*))?$`)

const dsnAddress = `(?:tcp[46]?|unix)\([^()]*\)`

func fromDSN(text string) (string, error) {
	if ParseDSN == nil {
		return "mysql://", nil // opening it names the missing import
	}
	parts := dsnShape.FindStringSubmatch(text)
	dsn, err := ParseDSN(parts[1])
	if err != nil {
		return "", errors.New("write a MySQL DSN as USER:PASSWORD@tcp(HOST:3306)/DATABASE")
	}
	if strings.Contains(dsn.Database, "->") {
		return "", errUnspacedMove
	}
	params, err := splitQuery(parts[2], url.QueryUnescape)
	if err != nil {
		return "", err
	}
	host := escape(dsn.Address)
	if dsn.Network == "unix" {
		host = ""
		params = append(params, param{"socket", dsn.Address})
	}
	return withParams("mysql://"+escape(dsn.User)+":"+escape(dsn.Password)+"@"+host+"/"+escape(dsn.Database), params)
}

// wrappedAddress matches what follows mysql:// in golang-migrate's URLs, which keep the DSN's tcp(address).
var wrappedAddress = regexp.MustCompile(`^([^/?#]*@)?(tcp|unix)\(([^()@]*)\)(/[^?]*)(?:\?(.*))?$`)

// withPlainAddress joins a scheme and the rest of a URL, less any tcp() or unix() around a MySQL address.
func withPlainAddress(scheme, rest string) string {
	parts := wrappedAddress.FindStringSubmatch(rest)
	if parts == nil || scheme != "mysql" && scheme != "mariadb" {
		return scheme + "://" + rest
	}
	userinfo, network, address, path, query := parts[1], parts[2], parts[3], parts[4], parts[5]
	if network == "unix" {
		return scheme + "://" + userinfo + path + "?socket=" + escape(address) + "&" + query
	}
	return scheme + "://" + userinfo + address + path + "?" + query
}
