package backend

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/anylock/anylock/internal/connstring"
)

// What a URL means when it leaves out namespace and ttl.
const (
	DefaultNamespace = "anylock"
	DefaultTTL       = 15 * time.Second
)

var (
	urlShape  = regexp.MustCompile(`(?s)^([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)([^?#]*)(?:\?([^#]*))?(#.*)?$`)
	hostShape = regexp.MustCompile(`^(\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\]|[\w./-]*)(?::(\d*))?$`)
	// A parameter that follows the wrong sign would become part of a path or a
	// value, which messages quote.
	pathWithParam = regexp.MustCompile(`[&;]\w+=`)
	misjoined     = regexp.MustCompile(`[?;]\w+=`)

	errUnescaped = invalidURL("escape the user name, the password and any other value: write @ as %%40, / as %%2F, %% as %%25, ? as %%3F, # as %%23 and a space as %%20")
)

// ParseURL takes one store's URL apart and reads the parameters that every URL
// has. It also takes the connection strings of other programs that docs/urls.md lists.
// Its errors match ErrInvalid, and quote nothing that could be a password.
func ParseURL(raw string) (*URL, error) {
	raw, err := connstring.ToURL(raw, isRegistered)
	if err != nil {
		return nil, invalidURL("%w", err)
	}
	parts := urlShape.FindStringSubmatch(raw)
	if parts == nil {
		return nil, invalidURL("it must start with a scheme and ://, as in redis://localhost:6379")
	}
	authority, path, query, fragment := parts[2], parts[3], parts[4], parts[5]

	// A raw /, ? or # in a password ends the authority early, and leaves the rest
	// of the password, with its @, in a part that later errors would quote.
	rest := path + "?" + query + fragment
	switch at := strings.LastIndex(rest, "@"); {
	case strings.Contains(rest, "->") || strings.Contains(rest, "=>"):
		return nil, invalidURL("a move is two whole URLs, as in redis://old -> etcd://new?epoch=1")
	case at >= 0 && strings.Contains(authority+rest[:at], ":"),
		at >= 0 && strings.HasPrefix(strings.ToLower(parts[1]), "nats"): // its token has no user before it
		return nil, errUnescaped
	case strings.Contains(authority+path, "://") || authority != "" && strings.Contains(path, ","):
		// Taken for a path, a stray host would give this client locks that exclude nobody else's.
		return nil, invalidURL("write one scheme, then the hosts, then one path, as in zk://h1,h2/path; in a path write , as %%2C")
	case pathWithParam.MatchString(path) || misjoined.MatchString(query):
		return nil, invalidURL("put ? before the first parameter and & before the others; elsewhere write ? as %%3F and = as %%3D")
	case fragment != "":
		return nil, invalidURL("write # as %%23")
	}

	u := &URL{Scheme: strings.ToLower(parts[1]), Namespace: DefaultNamespace}
	if err := u.parseAuthority(authority); err != nil {
		return nil, err
	}
	if u.Path, err = url.PathUnescape(strings.TrimRight(strings.TrimSpace(path), "/")); err != nil {
		return nil, invalidURL("path %q: write %% as %%25", path)
	}
	if err := u.parseParams(query); err != nil {
		return nil, err
	}
	return u, u.takeCommon()
}

func (u *URL) parseAuthority(authority string) error {
	hosts := authority
	if userinfo, rest, ok := strings.Cut(authority, "@"); ok {
		user, password, _ := strings.Cut(userinfo, ":")
		var userErr, passwordErr error
		u.User, userErr = url.PathUnescape(user)
		u.Password, passwordErr = url.PathUnescape(password)
		if userErr != nil || passwordErr != nil || strings.Contains(rest, "@") || strings.ContainsFunc(userinfo, unicode.IsSpace) {
			return errUnescaped
		}
		hosts = rest
	}
	for written := range strings.SplitSeq(hosts, ",") {
		written = strings.TrimSpace(written)
		if written == "" {
			continue
		}
		host, err := url.PathUnescape(written)
		parts := hostShape.FindStringSubmatch(host)
		if err != nil || parts == nil {
			// What follows may be a password, as when its @ was forgotten.
			before := written[:strings.IndexAny(written+":", ":=(")]
			return invalidURL("the host that starts with %q is not of the form host, host:port or [IPv6]:port", before)
		}
		if port, err := strconv.ParseUint(parts[2], 10, 16); parts[2] != "" && (err != nil || port == 0) {
			return invalidURL("the port of %q is not between 1 and 65535", parts[1])
		}
		u.Hosts = append(u.Hosts, strings.TrimSuffix(host, ":"))
	}
	return nil
}

func (u *URL) parseParams(query string) error {
	u.Params = map[string]string{}
	previous := "" // the last key that had a value
	for pair := range strings.SplitSeq(query, "&") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, written, _ := strings.Cut(pair, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		if connstring.IsPassword(previous) {
			u.afterPassword = append(u.afterPassword, key)
		}
		if written != "" || connstring.IsPassword(key) {
			previous = key
		}
		// The core trims a namespace, wherever that comes from.
		written = strings.TrimSpace(written)
		if written != "/" && key != "namespace" && !strings.HasSuffix(key, "password") {
			written = strings.TrimSuffix(written, "/")
		}
		// PathUnescape leaves a + alone, which is what a password or a file name needs.
		value, err := url.PathUnescape(written)
		if err != nil {
			return invalidURL("%s: escape its value, writing %% as %%25", u.describe(key))
		}
		if earlier, ok := u.Params[key]; ok && earlier != value {
			return invalidURL("%s is given twice, with different values", u.describe(key))
		}
		u.Params[key] = value
	}
	return nil
}

// describe names a parameter for a message.
func (u *URL) describe(key string) string {
	if slices.Contains(u.afterPassword, key) {
		return "the parameter after the password"
	}
	return fmt.Sprintf("parameter %q", key)
}

// takeCommon moves the parameters that every URL has from Params to their fields.
func (u *URL) takeCommon() (err error) {
	for key, value := range u.Params {
		switch key {
		case "namespace":
			u.Namespace = value
		case "ttl":
			if u.TTL, err = connstring.Duration(value); err != nil || u.TTL <= 0 {
				return invalidURL("ttl=%q is not a positive duration, such as 15s", value)
			}
		case "epoch":
			if u.Epoch, err = strconv.Atoi(value); err != nil {
				return invalidURL("epoch=%q is not a whole number", value)
			}
		case "quarantine":
			if u.Quarantine, err = parseQuarantine(value); err != nil {
				return err
			}
		case "password_file":
			if u.Password != "" {
				return invalidURL("it has both a password and a password_file")
			}
			u.PasswordFile = value
			if u.Password, err = readPassword(value); err != nil {
				return err
			}
		default:
			continue
		}
		delete(u.Params, key)
	}
	return nil
}
