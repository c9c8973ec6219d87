package zkbackend

import (
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

var nodeNames = map[string]string{
	"orders:42":    "orders:42",
	"größe 锁+?":    "größe 锁+?",
	"a/b":          "a%2Fb",
	"a%2Fb":        "a%252Fb",
	"%mark:a":      "%25mark:a",
	".":            "%2E",
	"..":           "%2E%2E",
	"...":          "...",
	"\x00\n\u0085": "%00%0A%C2%85",
	"\xff":         "%FF",
	"\ufffd\ue000": "%EF%BF%BD%EE%80%80",
	"🔒":            "%F0%9F%94%92",
}

func TestEscape(t *testing.T) {
	for name, want := range nodeNames {
		if got := escape(name); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}

func FuzzEscape(f *testing.F) {
	for name := range nodeNames {
		f.Add(name + "\x80")
	}
	f.Fuzz(func(t *testing.T, name string) {
		node := escape(name)
		if back := kit.Unescape(node); back != name {
			t.Errorf("%q gives %q, which reads back as %q", name, node, back)
		}
		if strings.Contains(node, "/") || strings.HasPrefix(node, ordered.MarkPrefix) {
			t.Errorf("%q gives %q, which reaches other nodes", name, node)
		}
		if !zooKeeperTakes(node) {
			t.Errorf("%q gives %q, which ZooKeeper refuses", name, node)
		}
	})
}

func zooKeeperTakes(node string) bool {
	for _, c := range utf16.Encode([]rune(node)) {
		if c <= 0x1F || 0x7F <= c && c <= 0x9F || 0xD800 <= c && c <= 0xF8FF || c >= 0xFFF0 {
			return false
		}
	}
	return utf8.ValidString(node) && node != "." && node != ".."
}
