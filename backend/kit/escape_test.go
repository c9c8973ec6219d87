package kit_test

import (
	"strings"
	"testing"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

var segments = map[string]string{
	"orders:42":    "orders:42",
	"größe 锁+?":    "größe 锁+?",
	"a/b":          "a%2Fb",
	"a%2Fb":        "a%252Fb",
	"%mark:a":      "%25mark:a",
	".":            ".",
	"..":           "..",
	"...":          "...",
	"\x00\n\u0085": "\x00\n\u0085",
	"\xff":         "\xff",
	"\ufffd\ue000": "\ufffd\ue000",
	"🔒":            "🔒",
}

// These are etcd's stored forms.
func TestEscape(t *testing.T) {
	for name, want := range segments {
		if got := kit.Escape(name, nil); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}

func TestForeignSegmentIsKept(t *testing.T) {
	if got := kit.Unescape("100%"); got != "100%" {
		t.Errorf("Unescape(100%%) = %q", got)
	}
}

func FuzzEscape(f *testing.F) {
	for name := range segments {
		f.Add(name, "\x80")
	}
	f.Fuzz(func(t *testing.T, head, tail string) {
		name := head + tail
		segment := kit.Escape(name, nil)
		if back := kit.Unescape(segment); back != name {
			t.Errorf("%q gives %q, which reads back as %q", name, segment, back)
		}
		if strings.Contains(segment, "/") || strings.HasPrefix(segment, ordered.MarkPrefix) {
			t.Errorf("%q gives %q, which reaches other keys", name, segment)
		}
		if !strings.HasPrefix(segment, kit.Escape(head, nil)) {
			t.Errorf("a range over the prefix %q would miss %q", head, name)
		}
	})
}
