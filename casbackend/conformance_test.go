//go:build slow

package casbackend_test

import (
	"context"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(*testing.T) conformance.Store {
		return conformance.Store{URL: "casmemory://", Traces: func(_ context.Context, namespace string) (names []string, _ error) {
			for key := range shared.all() {
				if key.Namespace == namespace {
					names = append(names, key.Name)
				}
			}
			return names, nil
		}}
	})
}

var shared = newMemory()

func init() {
	backend.Register(func(u *backend.URL) (backend.Backend, error) {
		config := casbackend.Config{Name: u.String(), Caveats: []backend.Caveat{backend.OneProcess}, PollInterval: 5 * time.Millisecond, ScanInterval: time.Second}
		return casbackend.New(shared, config), u.Allow()
	}, "casmemory")
}
