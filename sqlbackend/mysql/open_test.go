package mysql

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
	for url, want := range map[string]string{
		"mysql://me:s3cret@db/shop":                   "mysql://db:3306/shop",
		"MariaDB://db:3307/my%20shop/?parseTime=True": "mysql://db:3307/my shop",
		"mysql://[::1]/shop":                          "mysql://[::1]:3306/shop",
		"mysql://me@/shop?socket=/run/my.sock":        "mysql:///run/my.sock/shop",
		"mysql://me@/shop?socket=/run/my@2.sock":      "mysql:///run/my@2.sock/shop",
	} {
		if got, err := storeOf(url); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestBadURLs(t *testing.T) {
	for url, want := range map[string]string{
		"mysql://me:s3cret@db":                    "needs a database",
		"mysql://me:s3cret@a,b/shop":              "one host",
		"mysql://me:s3cret@db/shop?parsetme=true": `unknown parameter "parsetme"`,
		"mysql://me:s3cret@db/shop?timeout=soon":  "soon",
		"mysql://me:s3cret@db/shop?tls=always":    "always",
		"mysql://me:s3cret@db/shop?sql_mode=a'b":  "sql_mode",
	} {
		_, err := storeOf(url)
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want ErrInvalid with %q and no password", url, err, want)
		}
	}
}
