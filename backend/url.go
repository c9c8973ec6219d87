package backend

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// URL is a store's address, taken apart and unescaped. It differs from
// [url.URL] in that it can list several hosts and never prints its password.
type URL struct {
	// Scheme is in lower case.
	Scheme string
	// User and Password are the credentials; password_file has been read.
	User, Password string
	// PasswordFile is where Password came from, or empty.
	PasswordFile string
	// Hosts has each "host" or "host:port", with IPv6 addresses in brackets.
	Hosts []string
	// Path is empty or starts with a slash, and does not end with one.
	Path string
	// Params has the parameters that are the adapter's to read. Keys are in lower
	// case. A value has lost a trailing slash, unless its key ends in "password".
	Params map[string]string

	// Namespace and Epoch are the core's business; an adapter gets the namespace in each Key.
	Namespace string
	Epoch     int
	// TTL is what most claims will ask for, should the adapter need to size a session.
	// It is zero if the URL has no ttl, and [Open] then gives the adapter [DefaultTTL].
	TTL time.Duration
	// Quarantine is zero if the URL has no quarantine, and negative if that is off.
	// An adapter ignores it: [Open] passes it to a [Quarantiner].
	Quarantine time.Duration
	// Dial, if not nil, must make every connection to the store, including those
	// to nodes that the driver discovers. TLS goes on top of what it returns.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	// afterPassword has the keys that follow a password among the parameters, up to the first with a value.
	// Each may be the rest of a password that was not escaped, so no message shows it.
	afterPassword []string
}

// String returns the scheme, hosts and path, which is fit for [Info.Store].
func (u URL) String() string {
	return u.Scheme + "://" + strings.Join(u.Hosts, ",") + u.Path
}

// GoString keeps the password out of %#v too.
func (u URL) GoString() string { return u.String() }

// Addrs returns each host as "host:port". A missing port is defaultPort, and a
// missing host is localhost.
func (u URL) Addrs(defaultPort string) []string {
	hosts := u.Hosts
	if len(hosts) == 0 {
		hosts = []string{""}
	}
	addrs := make([]string, len(hosts))
	for i, h := range hosts {
		split := url.URL{Host: h}
		host, port := split.Hostname(), split.Port()
		if host == "" {
			host = "localhost"
		}
		if port == "" {
			port = defaultPort
		}
		addrs[i] = net.JoinHostPort(host, port)
	}
	return addrs
}

// Allow returns ErrInvalid, naming the known parameters, if u has any other.
// An adapter that calls [URL.TLS] lists "ca", "cert" and "key".
func (u URL) Allow(known ...string) error {
	for _, key := range u.afterPassword {
		if _, given := u.Params[key]; given && !slices.Contains(known, key) {
			return invalidURL("the parameter after the password is unknown; if it is a part of the password, escape or quote that")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(u.Params)) {
		if !slices.Contains(known, key) {
			all := slices.Concat([]string{"ttl", "namespace", "epoch", "password_file", "quarantine"}, known)
			return invalidURL("unknown parameter %q; %s:// takes %s", key, u.Scheme, strings.Join(all, ", "))
		}
	}
	return nil
}

// CurrentPassword reads PasswordFile again, if there is one.
func (u URL) CurrentPassword() (string, error) {
	if u.PasswordFile == "" {
		return u.Password, nil
	}
	return readPassword(u.PasswordFile)
}

func readPassword(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", invalidURL("password_file: %w", err)
	}
	password := strings.TrimRight(string(content), "\r\n")
	if password == "" {
		return "", invalidURL("password_file %q is empty", file)
	}
	return password, nil
}

// TLS builds a configuration from the files named by the parameters ca, cert
// and key. Any of them turns TLS on, as does secure, which an adapter sets for
// a scheme such as rediss. Without either, the result is nil. The caller sets
// ServerName if its driver does not.
func (u URL) TLS(secure bool) (*tls.Config, error) {
	ca, cert, key := u.Params["ca"], u.Params["cert"], u.Params["key"]
	if !secure && ca+cert+key == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, invalidURL("ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalidURL("ca: %q holds no PEM certificate", ca)
		}
	}
	if (cert == "") != (key == "") {
		return nil, invalidURL("cert and key must be given together")
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, invalidURL("cert %q and key %q: %w", cert, key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
