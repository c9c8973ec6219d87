// Package testenv gives tests throw-away servers. The packages below it have the servers,
// the proxy that injects faults, and what the tests share. No library package imports them.
package testenv

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv/servers"
)

// startTimeout is far above any real start, so that a loaded machine fails no test.
const startTimeout = 3 * time.Minute

// launcher runs the servers: in containers with the build tag docker, else nil.
var launcher servers.Launcher

// Start starts a deployment that lasts as long as the test. It fails the test if a
// server is missing or does not start, and prints the servers' logs if the test fails.
func Start(t testing.TB, start servers.Start, o servers.Options) *servers.Deployment {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	o.Launcher = cmp.Or(o.Launcher, launcher)
	d, err := start(ctx, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the end of the servers' logs:\n%s", d.Logs())
		}
		if err := d.Close(); err != nil {
			t.Errorf("close the servers: %v", err)
		}
	})
	return d
}
