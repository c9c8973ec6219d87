package anylock

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/claimid"
)

var sampleHandle = handle{
	name: "orders:42", id: "0123456789abcdef0123456789abcdef", token: 1<<56 | 7, limit: 3, ttl: time.Minute,
	hold: hold{minEnd: time.UnixMilli(1_700_000_000_000)}, stores: []uint32{5, 9},
}

// Handles wait in queues while a fleet is upgraded, so their form must not change.
func TestStoredHandle(t *testing.T) {
	const stored = "al1aerukz4jvpg66ajdivtytk6n54aqaaaaaaaaabyaaaaagaaaaaaaaahkmaaaaamlz7swqaaaaaaaaaaaaaaaaaaaauaaaaajn5zgizlsom5dimv6s4lea"
	if got := sampleHandle.encode(); got != stored {
		t.Errorf("the handle is %s", got)
	}
}

func FuzzHandle(f *testing.F) {
	f.Add(string(sampleHandle.encode()))
	f.Add("al1aaaa")
	f.Fuzz(func(t *testing.T, text string) {
		h, err := Handle(text).decode()
		if err != nil && !errors.Is(err, ErrInvalid) {
			t.Fatalf("the error is %v", err)
		}
		if err == nil && (!claimid.Valid(h.id) || checkName(h.name) != nil || !strings.Contains(strings.ToLower(text), string(h.encode()))) {
			t.Fatalf("it decodes as %+v", h)
		}
	})
}
