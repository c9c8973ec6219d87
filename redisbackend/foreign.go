package redisbackend

import (
	"errors"
	"fmt"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/connstring"
)

// vocabulary has the parameters of redis-py, Celery, ioredis and Lettuce.
var vocabulary = connstring.Vocabulary{
	Aliases: map[string]string{
		"username": "user", "database": "db", "virtual_host": "db", "clientname": "client_name",
		"tls": "ssl", "ssl_ca_certs": "ca", "ssl_certfile": "cert", "ssl_keyfile": "key",
	},
	Ignored: strings.Fields(`
		decode_responses encoding health_check_interval max_connections retry_on_timeout
		socket_connect_timeout socket_keepalive socket_timeout timeout family`),
}

// translate returns written with the parameters of other programs put as the adapter's.
func translate(written *backend.URL) (*backend.URL, error) {
	u := *written
	var err error
	if u.Params, err = vocabulary.Translate(u.Params); err != nil {
		return nil, err
	}
	// To go-redis these are the credentials of the servers, and those before the @ the sentinels'.
	if strings.HasSuffix(u.Scheme, "+sentinel") && u.Params["user"]+u.Params["password"] != "" {
		return nil, errors.New("write the servers' credentials as USER:PASSWORD@, and the sentinels' as sentinel_username and sentinel_password")
	}
	if err := connstring.TakeCredential(u.Params, "user", &u.User); err != nil {
		return nil, err
	}
	if err := connstring.TakeCredential(u.Params, "password", &u.Password); err != nil {
		return nil, err
	}
	return &u, translateCertReqs(u.Params)
}

// translateCertReqs reads redis-py's ssl_cert_reqs, which is for TLS alone and so turns it on.
func translateCertReqs(params map[string]string) error {
	written := connstring.Take(params, "ssl_cert_reqs")
	var skipVerify string
	switch strings.TrimPrefix(strings.ToLower(written), "cert_") {
	case "":
		return nil
	case "none":
		skipVerify = "true"
	case "optional", "required":
		skipVerify = "false"
	default:
		return fmt.Errorf("ssl_cert_reqs=%q is none of required, optional and none", written)
	}
	if _, given := params["skip_verify"]; given {
		return errors.New("ssl_cert_reqs and skip_verify both say whether to verify; keep one")
	}
	params["skip_verify"] = skipVerify
	if _, given := params["ssl"]; !given {
		params["ssl"] = "true"
	}
	return nil
}
