package postgres

import (
	"errors"
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
)

// storeOf opens a URL, which makes no connection, and returns its store's name.
func storeOf(url string) (string, error) {
	u, err := backend.ParseURL(url)
	if err != nil {
		return "", err
	}
	b, err := backend.Open(u)
	if err != nil {
		return "", err
	}
	return b.Info().Store, b.Close()
}

func TestStoreNames(t *testing.T) {
	for _, name := range []string{"PGPORT", "PGDATABASE", "PGSERVICE"} {
		t.Setenv(name, "")
	}
	for url, want := range map[string]string{
		"postgres://me:s3cret@db/shop":                          "postgres://db:5432/shop",
		"PostgreSQL://me@db:6432/shop/?SSLMode=Require":         "postgres://db:6432/shop",
		"postgres://me@db":                                      "postgres://db:5432/me",
		"postgres://a,[::1]:5433/my%20shop":                     "postgres://a:5432,[::1]:5433/my shop",
		"postgres:///shop?host=/run/pg":                         "postgres:///run/pg:5432/shop",
		"postgres://%2Frun%2Fpg/shop":                           "postgres:///run/pg:5432/shop",
		"postgres://db/shop?pool_ping_timeout=1s":               "postgres://db:5432/shop",
		"postgres://db/shop?pool_max_conns=9&search_path=locks": "postgres://db:5432/shop?search_path=locks",
	} {
		if got, err := storeOf(url); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestBadURLs(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://me:s3cret@db/shop?sslmod=require":             `unknown parameter "sslmod"`,
		"postgres://me:s3cret@db/shop?sslmode=always":             "sslmode",
		"postgres://db/shop?password=s3cret&connect_timeout=soon": "connect_timeout",
		"postgres://db/shop?sslpassword=s3cret&port=none":         "port",
		"postgres://me:s3cret@db/shop?ca=/absent.pem":             "absent.pem",
	} {
		_, err := storeOf(url)
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want ErrInvalid with %q and no password", url, err, want)
		}
	}
}
