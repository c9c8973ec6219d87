package casbackend

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

var key = backend.Key{Namespace: "test", Name: "name"}

const storedForm = `anylock/1 NONCE 2050
claim 0123456789abcdef0123456789abcdef 14000 1 2049 3 1700000000000 1700000000200 "web-1 \xff\n"
claim ffffffffffffffffffffffffffffffff 15000 0 2050 0 1700000000500 0 ""
refused aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 5000
`

func TestStoredForm(t *testing.T) {
	now := time.Now()
	r, err := decode(key, Record{Value: []byte(storedForm), Version: "1", Age: time.Second}, now)
	if err != nil {
		t.Fatal(err)
	}
	want := backend.Entry{
		Name: "name", ID: "0123456789abcdef0123456789abcdef", Owner: "web-1 \xff\n", Token: 2049, Held: true, Limit: 1,
		Since: time.UnixMilli(1700000000000), Granted: time.UnixMilli(1700000000200), Expires: now.Add(13 * time.Second),
	}
	if got := r.queue.Entries()[0]; got != want {
		t.Errorf("the holder is %+v, want %+v", got, want)
	}
	text := string(r.encode(now.Add(-time.Second)))
	if got := strings.Replace(text, strings.Fields(text)[1], "NONCE", 1); got != storedForm {
		t.Errorf("it is written back as\n%s", got)
	}
}

// Whatever is read must come back the same once it is written.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(storedForm))
	f.Fuzz(func(t *testing.T, value []byte) {
		now := time.Unix(1_700_000_000, 0)
		first, err := decode(key, Record{Value: value, Version: "1"}, now)
		if err != nil {
			return
		}
		second, err := decode(key, Record{Value: first.encode(now), Version: "1"}, now)
		if err == nil {
			second.size = first.size
		}
		if err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v comes back as %+v, %v", first, second, err)
		}
	})
}
