//go:build slow

package model_test

import (
	"testing"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestHistoriesOnRecords(t *testing.T) {
	for name, start := range map[string]servers.Start{"Kubernetes": servers.Kubernetes, "NATS": servers.NATS, "S3": servers.S3} {
		t.Run(name, func(t *testing.T) { check(t, testenv.Start(t, start, servers.Options{}).URL) })
	}
}
