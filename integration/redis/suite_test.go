// Package redis_test runs the Redis adapter against real servers.
package redis_test

import (
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/harness"
	"github.com/anylock/anylock/internal/servers"
)

func TestRedis(t *testing.T) { runSuite(t, servers.Redis, "") }

// runSuite runs the conformance suite on a deployment, with params added to its URL.
func runSuite(t *testing.T, start servers.Start, params string) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := harness.Start(t, start, servers.Options{})
		return conformance.Store{URL: with(d.URL, params), Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart, Traces: traces(t, d)}
	})
}

func TestRedlock(t *testing.T) { runSuite(t, servers.Redlock, "") }
