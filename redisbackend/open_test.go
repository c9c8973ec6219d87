package redisbackend

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

func open(t *testing.T, raw string) (backend.Backend, error) {
	t.Helper()
	u, err := backend.ParseURL(raw)
	if err != nil {
		t.Fatal(err)
	}
	u.Dial = func(context.Context, string, string) (net.Conn, error) {
		t.Errorf("opening %s connected", raw)
		return nil, net.ErrClosed
	}
	return backend.Open(u)
}

func TestOpenNamesTheStore(t *testing.T) {
	for raw, want := range map[string]string{
		"redis://":                                "redis://localhost:6379/0",
		" Valkey://u:secret@[::1]/3/ \n":          "redis://[::1]:6379/3",
		"rediss://h?db=2&pool_size=4&Replicas=1/": "redis://h:6379/2",
		"redis+sentinel://b,a:1/1?master_name=M":  "redis+sentinel://a:1,b:26379/1?master_name=M",
		"rediss+cluster://b,a/0?pool_fifo=TRUE":   "redis+cluster://a:6379,b:6379",
		"redlock://c, b, a?quarantine=Off":        "redlock://a:6379,b:6379,c:6379/0",
	} {
		b, err := open(t, raw)
		if err != nil {
			t.Errorf("%q: %v", raw, err)
			continue
		}
		if got := b.Info().Store; got != want {
			t.Errorf("%q is named %q, want %q", raw, got, want)
		}
		_ = b.Close()
	}
}

func TestOpenReadsMaxTTL(t *testing.T) {
	for params, want := range map[string]time.Duration{"": time.Minute, "?max_ttl=90": 90 * time.Second, "?max_ttl=2M/": 2 * time.Minute} {
		b, err := open(t, "redlock://a,b,c"+params)
		if err != nil || b.Info().MaxTTL != want {
			t.Fatalf("%q: got %v, %v; want the longest TTL %v", params, b, err, want)
		}
		_ = b.Close()
	}
}

func TestOpenRefuses(t *testing.T) {
	for raw, want := range map[string]string{
		"redis://:secret@a,b":                    "one host",
		"redis://:secret@h/zero":                 `"zero" is not a number`,
		"redis://:secret@h/1?db=2":               "two databases",
		"redis://:secret@h/?replica=1":           "replicas",
		"redis://:secret@h/?replicas=-1":         `replicas="-1"`,
		"redis://:secret@h/?read_timeout=soon":   "read_timeout",
		"redis://:secret@h/?skip_verify=perhaps": "neither on nor off",
		"redis://:secret@h/?skip_verify=true":    "rediss://",
		"redis+sentinel://:secret@h":             "master_name",
		"redis+sentinel://h/?password=secret":    "sentinel_password",
		"redis+cluster://:secret@h/3":            "only database 0",
		"redis+cluster://:secret@h/?read_only=1": "unknown parameter",
		"redlock://:secret@a,b":                  "at least 3",
		"redlock://:secret@a,b,A:6379":           "listed twice",
		"redlock://:secret@a,b,c/?max_ttl=0":     "positive",
		"redlock://:secret@a,b,c/?replicas=1":    "unknown parameter",
	} {
		_, err := open(t, raw)
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want ErrInvalid with %q and no password", raw, err, want)
		}
	}
}

func TestSentinelClientsAreNumbered(t *testing.T) {
	client := redis.NewFailoverClient(&redis.FailoverOptions{})
	defer client.Close()
	b := New(client)
	defer b.Close()
	if name := b.Info().Store; !regexp.MustCompile(`^redis://#\d+/0$`).MatchString(name) {
		t.Errorf("it is named %q", name)
	}
}

func TestConstructorsRefuse(t *testing.T) {
	ring, client := redis.NewRing(&redis.RingOptions{}), redis.NewClient(&redis.Options{})
	defer ring.Close()
	defer client.Close()
	for want, b := range map[string]backend.Backend{
		"*redis.Ring":  New(ring),
		"not nil":      New((*redis.Client)(nil)),
		"-1 replicas":  New(client, WithReplicas(-1)),
		"is nil":       NewRedlock(make([]*redis.Client, 3)),
		"listed twice": NewRedlock([]*redis.Client{client, client, client}),
		"at least 1ms": NewRedlock(nil, WithMaxTTL(0)),
	} {
		if _, err := b.Acquire(t.Context(), backend.Claim{}); !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
}
