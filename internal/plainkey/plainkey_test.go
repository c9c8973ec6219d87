package plainkey

import (
	"regexp"
	"testing"
)

func FuzzEscape(f *testing.F) {
	f.Add("")
	f.Add("a.* >=3D\xff=")
	part := regexp.MustCompile(`^[\w=-]+$`)
	f.Fuzz(func(t *testing.T, name string) {
		if escaped := Escape(name); !part.MatchString(escaped) || Unescape(escaped) != name {
			t.Errorf("%q becomes %q, and then %q", name, escaped, Unescape(escaped))
		}
	})
}
