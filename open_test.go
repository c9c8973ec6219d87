package anylock_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

func TestBadCallsNameTheirFault(t *testing.T) {
	inWorld(t, func(w *world) {
		for says, opts := range map[string][]anylock.Option{
			"TTL 0s":            {anylock.WithTTL(0)},
			"TTL -1s":           {anylock.WithTTL(-time.Second)},
			"TTL 15ns":          {anylock.WithTTL(15)},
			"permits 0":         {anylock.Permits(0)},
			"permits -2":        {anylock.Permits(-2)},
			"maximum wait -1s":  {anylock.WithMaxWait(-time.Second)},
			"maximum hold 0s":   {anylock.WithMaxHold(0)},
			"minimum hold -1s":  {anylock.WithMinHold(-time.Second)},
			"257 bytes":         {anylock.WithOwner(strings.Repeat("o", 257))},
			"conflicts":         {anylock.Permits(2), anylock.Shared()},
			"above the maximum": {anylock.WithMinHold(time.Hour), anylock.WithMaxHold(time.Minute)},
			"only for Once":     {anylock.AtLeastOnce()},
			"does not wait":     {anylock.WithMaxWait(time.Second)},
		} {
			_, err := w.c.TryLock(w.ctx, "a", opts...)
			w.is(err, anylock.ErrInvalid)
			w.says(err, says)
		}
		for says, name := range map[string]string{"0 bytes": "", "513 bytes": strings.Repeat("n", 513)} {
			_, err := w.c.Lock(w.ctx, name)
			w.is(err, anylock.ErrInvalid)
			w.says(err, says)
			_, err = w.c.LockAll(w.ctx, []string{"a", name})
			w.is(err, anylock.ErrInvalid)
		}
		w.expect(w.claims("a") == 0, "a refused call left a claim")
	})
}

func TestCallOverridesDefaults(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.client(w.store, anylock.WithDefaults(anylock.Shared(), anylock.WithMaxWait(time.Second), anylock.AtLeastOnce()))
		w.take(c, "a", anylock.Permits(1))
		w.busy(c)
	})
}

func TestBadURLsNameTheirFault(t *testing.T) {
	w := &world{T: t}
	for url, says := range map[string]string{
		"":                                       "it is empty",
		"localhost:6379":                         "must start with a scheme",
		"mongo://h":                              "known ones are memory",
		"REDIS://h":                              `import _ "github.com/anylock/anylock/redisbackend"`,
		"memory://a?tll=5s":                      `"tll"; memory:// takes ttl, namespace, epoch, password_file`,
		"memory://a?ttl=soon":                    `ttl="soon"`,
		"memory://a?ttl=1ms":                     "TTL 1ms",
		"memory://a?epoch=128":                   "epoch 128",
		"memory://a?namespace=a:b":               `namespace "a:b"`,
		"memory://a?namespace=a/../b":            `namespace "a/../b"`,
		"memory://a ->":                          "exactly two",
		"memory://a -> memory://b -> memory://c": "exactly two",
		"memory://a -> memory://b":               "add epoch=1",
		"memory://a -> memory://a/?epoch=1":      "same store",
	} {
		_, err := anylock.Open(t.Context(), url)
		w.is(err, anylock.ErrInvalid)
		w.says(err, says)
	}
}

func TestURLsAsPeopleTypeThem(t *testing.T) {
	inWorld(t, func(w *world) {
		open := func(url string, opts ...anylock.ClientOption) *anylock.Client {
			c, err := anylock.Open(w.ctx, url, opts...)
			w.is(err, nil)
			w.Cleanup(func() { _ = c.Close() })
			return c
		}
		l := w.take(open("memory://typed?namespace=shop/eu&ttl=1m"), "a")
		w.expect(time.Until(l.ValidUntil()) > 50*time.Second, "the URL's ttl was ignored")
		for _, url := range []string{
			"  MEMORY://typed/?namespace=shop/eu/\r\n",
			"memory://typed?TTL=5S& Namespace = shop%2Feu &",
			"memory://typed?namespace=shop/eu->memory://other?epoch=1",
			"export ANYLOCK_URL=\"memory://typed?namespace=shop/eu&ttl=30\"\r\n",
			`"memory://typed?namespace=shop/eu" -> 'memory://other?epoch=1'`,
		} {
			w.busy(open(url))
		}
		w.busy(open("memory://typed?namespace=other", anylock.WithNamespace("shop/eu")))
		w.take(open("memory://typed"), "a")

		l = w.take(open("memory://from?ttl=1m -> memory://to?ttl=15s&epoch=1"), "a")
		w.expect(time.Until(l.ValidUntil()) < 15*time.Second, "the new store's ttl was ignored, as it is the default")
	})
}

func TestNamespaceEndsInOneSlashAtMost(t *testing.T) {
	_, err := anylock.Open(t.Context(), "memory://a", anylock.WithNamespace("a//"))
	(&world{T: t}).is(err, anylock.ErrInvalid)
	_, err = anylock.Open(t.Context(), "memory://a?namespace=a//")
	(&world{T: t}).is(err, anylock.ErrInvalid)
}

func TestTokenIsAStringInJSON(t *testing.T) {
	const token = anylock.Token(1<<62 + 1)
	text, err := json.Marshal(token)
	var back anylock.Token
	if err != nil || string(text) != `"4611686018427387905"` || json.Unmarshal(text, &back) != nil || back != token {
		t.Errorf("%d became %s, %v and then %d", token, text, err, back)
	}
}
