package escape_test

import (
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/anylock/anylock/internal/escape"
)

var examples = []struct{ name, key, node string }{
	{"orders:42", "orders:42", "orders:42"},
	{"größe 锁+?", "größe 锁+?", "größe 锁+?"},
	{"a/b", "a%2Fb", "a%2Fb"},
	{"a%2Fb", "a%252Fb", "a%252Fb"},
	{"%mark:a", "%25mark:a", "%25mark:a"},
	{".", ".", "%2E"},
	{"..", "..", "%2E%2E"},
	{"...", "...", "..."},
	{"\x00\n\u0085", "\x00\n\u0085", "%00%0A%C2%85"},
	{"\xff", "\xff", "%FF"},
	{"\ufffd\ue000", "\ufffd\ue000", "%EF%BF%BD%EE%80%80"},
	{"🔒", "🔒", "%F0%9F%94%92"},
}

func TestStoredForms(t *testing.T) {
	for _, e := range examples {
		if key, node := escape.Key(e.name), escape.Node(e.name); key != e.key || node != e.node {
			t.Errorf("%q gives key %q and node %q, want %q and %q", e.name, key, node, e.key, e.node)
		}
	}
}

func TestForeignSegmentIsKept(t *testing.T) {
	if got := escape.Name("100%"); got != "100%" {
		t.Errorf("Name(100%%) = %q", got)
	}
}

func FuzzSegments(f *testing.F) {
	for _, e := range examples {
		f.Add(e.name, "\x80")
	}
	f.Fuzz(func(t *testing.T, head, tail string) {
		name := head + tail
		key, node := escape.Key(name), escape.Node(name)
		for _, segment := range []string{key, node} {
			if back := escape.Name(segment); back != name {
				t.Errorf("%q gives %q, which reads back as %q", name, segment, back)
			}
			if strings.Contains(segment, "/") || strings.HasPrefix(segment, escape.Mark) {
				t.Errorf("%q gives %q, which reaches other keys", name, segment)
			}
		}
		if !strings.HasPrefix(key, escape.Key(head)) {
			t.Errorf("a range over the prefix %q would miss %q", head, name)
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
