package s3backend

import (
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/casbackend"
)

func FuzzKeys(f *testing.F) {
	f.Add("~a=3D/..")
	f.Add(strings.Repeat("\xff", backend.MaxName))
	f.Fuzz(func(t *testing.T, name string) {
		name = name[:min(len(name), backend.MaxName)]
		if got, err := unescape(escape(name)); got != name || err != nil {
			t.Errorf("%q comes back as %q, %v", name, got, err)
		}
		longest := Config{Prefix: strings.Repeat("p", maxPrefix)}
		key := backend.Key{Namespace: strings.Repeat("/", maxSegment/3) + "ab", Name: name}
		if path := longest.pathOf(casbackend.Key{Key: key, Kind: casbackend.KindQueue}); len(path) > 1024 {
			t.Errorf("the key of %q has %d bytes", name, len(path))
		}
	})
}
