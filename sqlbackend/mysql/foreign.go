package mysql

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/connstring"
)

func init() { connstring.ParseDSN = parseDSN }

func parseDSN(text string) (connstring.DSN, error) {
	cfg, err := mysql.ParseDSN(text)
	if err != nil {
		return connstring.DSN{}, err
	}
	return connstring.DSN{User: cfg.User, Password: cfg.Passwd, Network: cfg.Net, Address: cfg.Addr, Database: cfg.DBName}, nil
}

// vocabulary has the parameters of JDBC, Prisma, SQLAlchemy, Rails, golang-migrate and MySQL's own clients.
var vocabulary = connstring.Vocabulary{
	Aliases: map[string]string{
		"unix_socket": "socket", "localsocket": "socket", "socketpath": "socket",
		"ssl-ca": "ca", "ssl_ca": "ca", "sslca": "ca", "serversslcert": "ca",
		"ssl-cert": "cert", "ssl_cert": "cert", "ssl-key": "key", "ssl_key": "key",
		"ssl-mode": "sslmode", "ssl_mode": "sslmode", "usessl": "ssl",
	},
	Ignored: strings.Fields(`
		allowmultiqueries autoreconnect cacheprepstmts characterencoding charactersetresults connectiontimezone
		connecttimeout createdatabaseifnotexist prepstmtcachesize prepstmtcachesqllimit rewritebatchedstatements
		servertimezone sockettimeout tcpkeepalive usejdbccomplianttimezoneshift uselegacydatetimecode
		useserverprepstmts useunicode zerodatetimebehavior
		connection_limit connect_timeout pool_timeout socket_timeout statement_cache_size
		binary_prefix read_timeout use_unicode write_timeout encoding pool reconnect
		charset collation
		x-migrations-table x-no-lock x-statement-timeout`),
}

// translate returns written with the parameters of other programs put as the driver's.
func translate(written *backend.URL) (*backend.URL, error) {
	u := *written
	var err error
	if u.Params, err = vocabulary.Translate(u.Params); err != nil {
		return nil, err
	}
	if err := connstring.TakeCredential(u.Params, "user", &u.User); err != nil {
		return nil, err
	}
	if err := connstring.TakeCredential(u.Params, "password", &u.Password); err != nil {
		return nil, err
	}
	allowed, given, err := connstring.TakeSwitch(u.Params, "allowpublickeyretrieval")
	if err != nil {
		return nil, err
	}
	if given && !allowed {
		return nil, errors.New("without TLS the driver may fetch the server's key; in place of allowPublicKeyRetrieval=false, write tls=true")
	}
	return &u, translateTLS(u.Params)
}

// tlsModes maps each sslmode to the driver's tls. That cannot verify an authority without the host's name.
var tlsModes = map[string]string{
	"disabled": "false", "disable": "false",
	"preferred": "preferred",
	"required":  "skip-verify", "trust": "skip-verify",
	"verify-ca": "true", "verify-identity": "true", "verify-full": "true",
}

// translateTLS replaces the many ways to ask for TLS with the parameter tls.
func translateTLS(params map[string]string) error {
	if params["sslcert"] != "" || params["sslidentity"] != "" {
		return errors.New("in place of sslcert and sslidentity, give PEM files: the server's authority as ca, and the client's as cert and key")
	}
	mode, err := takeTLSMode(params)
	if err != nil {
		return err
	}
	verify, given, err := takeVerification(params)
	if err != nil {
		return err
	}
	hasFiles := params["ca"]+params["cert"]+params["key"] != ""
	switch {
	case mode == "false":
	case verify, mode == "skip-verify" && hasFiles:
		mode = "true"
	case given && mode == "":
		mode = "preferred"
	case given && mode == "on":
		mode = "skip-verify"
	case mode == "on":
		mode = "true"
	}

	switch own := params["tls"]; {
	case mode == "":
	case own != "" && !strings.EqualFold(own, mode):
		return fmt.Errorf("tls=%q differs from what the other parameters ask for, which is tls=%s; keep one", own, mode)
	default:
		params["tls"] = mode
	}
	return nil
}

// takeTLSMode returns a value for tls, or "on" if TLS is asked for with no word on verifying, or "".
func takeTLSMode(params map[string]string) (string, error) {
	written := connstring.Take(params, "sslmode")
	mode := tlsModes[strings.ReplaceAll(strings.ToLower(written), "_", "-")]
	if written != "" && mode == "" {
		return "", fmt.Errorf("sslmode=%q is none of disabled, preferred, required, verify_ca and verify_identity", written)
	}
	if mode == "" && params["sslaccept"] != "" {
		mode = "on" // as it is to Prisma
	}
	for _, key := range []string{"ssl", "requiressl"} {
		on, given, err := connstring.TakeSwitch(params, key)
		switch {
		case err != nil:
			// The value may be JSON with a private key in it.
			return "", fmt.Errorf("in place of %s, write tls=true, or ca=FILE for an authority of your own", key)
		case !given, key == "requiressl" && !on:
		case mode != "" && on == (mode == "false"):
			return "", errors.New("its parameters turn TLS both on and off; keep one")
		case !on:
			mode = "false"
		case mode == "" || mode == "preferred":
			mode = "on"
		}
	}
	return mode, nil
}

// takeVerification reports whether a parameter says that the server's certificate is to be verified, or is not.
func takeVerification(params map[string]string) (verify, given bool, err error) {
	switch accept := strings.ToLower(connstring.Take(params, "sslaccept")); accept {
	case "":
	case "strict", "accept_invalid_certs":
		verify, given = accept == "strict", true
	default:
		return false, false, fmt.Errorf("sslaccept=%q is neither strict nor accept_invalid_certs", accept)
	}
	for _, key := range []string{"verifyservercertificate", "ssl_verify_cert", "ssl_verify_identity"} {
		on, has, err := connstring.TakeSwitch(params, key)
		if err != nil {
			return false, false, err
		}
		verify, given = verify || on, given || has
	}
	return verify, given, nil
}
