// Package connstring rewrites the connection strings of other programs as anylock's URLs.
//
// It changes only their syntax. What a parameter means is for the adapter and its driver
// to say. Any part of a string that is not understood may be a password, so errors
// quote none of it.
package connstring

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

	errUnspacedMove = errors.New("in a move, put a space on each side of the arrow, as in OLD -> NEW")
)

// ToURL returns one store's connection string as a URL. registered reports whether
// an adapter serves a scheme, which is then never taken for another.
func ToURL(text string, registered func(scheme string) bool) (string, error) {
	text, err := unwrap(text)
	if err != nil {
		return "", err
	}
	if prefix := schemePrefix.FindStringSubmatch(text); prefix != nil {
		scheme, rest := strings.ToLower(prefix[1]), text[len(prefix[0]):]
		if scheme == "nats" {
			rest = withOneScheme(prefix[0], rest)
		}
		if registered(scheme) {
			return withPlainAddress(scheme, rest), nil
		}
		return fromScheme(scheme, rest)
	}
	switch {
	case jdbcPrefix.MatchString(text):
		return fromJDBC(text)
	case sqlitePrefix.MatchString(text):
		return fromSQLitePath(sqlitePrefix.ReplaceAllString(text, ""))
	case isKeywords(text):
		return fromKeywords(text)
	case stackExchangeShape.MatchString(text):
		return fromStackExchange(text)
	case dsnShape.MatchString(text):
		return fromDSN(text)
	default:
		return "", advise(text)
	}
}

// withOneScheme shortens a list in which each server repeats the first's scheme and login, as NATS's clients have it.
func withOneScheme(scheme, rest string) string {
	first, _, _ := strings.Cut(rest, ",")
	start := scheme + first[:strings.LastIndex(first, "@")+1]
	return strings.NewReplacer(","+start, ",", ", "+start, ",").Replace(rest)
}

// param is a parameter with a key in lower case and a value that is not escaped.
type param struct{ key, value string }

// withParams ends a URL with params, in their order.
func withParams(address string, params []param) (string, error) {
	pairs := make([]string, len(params))
	for i, p := range params {
		if strings.Contains(p.value, "->") && !IsPassword(p.key) {
			return "", errUnspacedMove
		}
		if strayPassword.MatchString(p.value) && !IsPassword(p.key) {
			return "", errors.New("a value runs on into the password; it may be empty, or lack the space that ends it")
		}
		pairs[i] = escape(p.key) + "=" + escape(p.value)
	}
	return address + "?" + strings.Join(pairs, "&"), nil
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

var keyShape = regexp.MustCompile(`^[\w.-]+$`)

// splitQuery takes apart a query whose values unescape decodes.
func splitQuery(query string, unescape func(string) (string, error)) ([]param, error) {
	var params []param
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		key, written, _ := strings.Cut(pair, "=")
		key = strings.ToLower(key)
		value, err := unescape(written)
		// A stray @ may be the end of a password that had a ? in it.
		strayAt := strings.Contains(written, "@") && key != "user" && !IsPassword(key)
		if err != nil || strayAt || !keyShape.MatchString(key) {
			return nil, errors.New("write parameters as ?a=1&b=2, and in a value write & as %26, @ as %40 and % as %25")
		}
		params = append(params, param{key, value})
	}
	return params, nil
}

// IsPassword reports whether the parameter with this lower-case key holds a secret.
func IsPassword(key string) bool { return strings.HasSuffix(key, "password") }

var strayPassword = regexp.MustCompile(`(?i)(?:password|pwd)\s*=`)
