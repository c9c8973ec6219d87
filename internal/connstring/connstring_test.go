package connstring

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestStoresOfAMove(t *testing.T) {
	for text, want := range map[string][]string{
		"redis://:a->b@h":                        {"redis://:a->b@h"},
		"app:a->b@tcp(h)/d":                      {"app:a->b@tcp(h)/d"},
		"host=h password='a -> b'":               {"host=h password='a -> b'"},
		"redis://:a='b@h -> etcd://u:c'@h":       {"redis://:a='b@h", "etcd://u:c'@h"},
		`URL="redis://a -> etcd://b"`:            {"redis://a", "etcd://b"},
		`"redis://a"->"jdbc:mysql://b/d"`:        {`"redis://a"`, `"jdbc:mysql://b/d"`},
		"OLD=redis://a -> NEW=etcd://b":          {"redis://a", "NEW=etcd://b"},
		"URL=redis://a -> host=b dbname=c":       {"redis://a", "host=b dbname=c"},
		"host=a password='x -> y' -> u@tcp(b)/d": {"host=a password='x -> y'", "u@tcp(b)/d"},
		"-> etcd://b":                            nil,
		"host=a -> host=b -> host=c":             nil,
		"URL=redis://a -> etcd://b KEY=secret":   nil,
	} {
		got, err := Stores(text)
		for i := range got {
			got[i] = strings.TrimSpace(got[i])
		}
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestRegisteredSchemeIsLeftAlone(t *testing.T) {
	for _, text := range []string{"http://h", "unix:///a.sock", "pgx://h/d", "postgresql+psycopg2://h?a=b+c"} {
		if got, err := ToURL(text, func(string) bool { return true }); got != text || err != nil {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, ".5": 500 * time.Millisecond, "2M": 2 * time.Minute,
		"1D": 24 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
	} {
		if got, err := Duration(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "d", "1d2", "1e3", "-5", "999999d", "99999999999"} {
		if got, err := Duration(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}
