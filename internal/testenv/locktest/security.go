package locktest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// Password has characters that a URL must escape.
const Password = "p@ss/w%rd :x"

// Works takes a name through a wait, a hand-off and a renewal, and sets a mark.
func Works(t *testing.T, c *anylock.Client) {
	t.Helper()
	l := Lock(t, c, "name")
	done := Queue(t, c, "name")
	Must(t, l.Unlock(t.Context()))
	l = Granted(t, done)
	Must(t, l.Renew(t.Context()))
	Must(t, l.Unlock(t.Context()))
	_, err := c.Once(t.Context(), "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
	Must(t, errors.Join(err, c.Forget(t.Context(), "job")))
}

// Denied fails unless the store at url refuses a lock at once, and without showing Password.
func Denied(t *testing.T, d *servers.Deployment, url string, mentions ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Generous)
	defer cancel()
	_, err := Open(t, url, anylock.WithDefaults(anylock.WithTTL(time.Hour))).Lock(ctx, "denied")
	WantError(t, err, anylock.ErrDenied, append(mentions, d.Nodes[0].Addr)...)
	if ctx.Err() != nil || strings.Contains(err.Error(), "p@ss") || strings.Contains(err.Error(), "p%40ss") {
		t.Fatalf("error %q came late or shows the password", err)
	}
}

// CertificatesRotate starts with a file of authorities that lacks the server's.
func CertificatesRotate(t *testing.T, server servers.Start, scheme string) {
	d := testenv.Start(t, server, servers.Options{ClientCerts: true})
	ca, cert, key := filepath.Join(t.TempDir(), "ca"), filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	install := func(files map[string]string) {
		for to, from := range files {
			data, err := os.ReadFile(from)
			Must(t, err)
			Must(t, os.WriteFile(to, data, 0o600))
		}
	}
	install(map[string]string{ca: d.CertFile, cert: d.CertFile, key: d.KeyFile})
	c := Open(t, fmt.Sprintf("%s://%s?ca=%s&cert=%s&key=%s", scheme, d.Nodes[0].Addr, ca, cert, key))
	WantError(t, c.Ping(t.Context()), anylock.ErrDenied, "certificate")
	install(map[string]string{ca: d.CAFile})
	Eventually(t, "the new authority is trusted", func() bool { return c.Ping(t.Context()) == nil })
}
