package etcdbackend

import (
	"errors"
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
)

func openURL(t *testing.T, raw string) (backend.Backend, error) {
	t.Helper()
	u, err := backend.ParseURL(raw)
	if err != nil {
		t.Fatal(err)
	}
	return backend.Open(u)
}

func TestBadURLs(t *testing.T) {
	for raw, cause := range map[string]string{
		"etcd://127.0.0.1/locks":        "namespace=/locks",
		"etcd://user@127.0.0.1":         "password",
		"etcd://:secret@127.0.0.1":      "user name",
		"etcd://127.0.0.1?timeout=1s":   "ca, cert, key",
		"etcds://127.0.0.1?cert=my.crt": "together",
	} {
		_, err := openURL(t, raw)
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v, want ErrInvalid about %q", raw, err, cause)
		}
	}
}

func TestStoreName(t *testing.T) {
	b, err := openURL(t, " ETCDS://user:secret@[::1],127.0.0.1:1/\n")
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	want := "etcd://127.0.0.1:1,[::1]:2379"
	if byURL, byClient := b.Info().Store, storeName([]string{"https://[::1]:2379", "127.0.0.1:1"}); byURL != want || byClient != want {
		t.Errorf("the store is %q by URL and %q by client, want %q", byURL, byClient, want)
	}
}
