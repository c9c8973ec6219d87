package membackend

import (
	"context"
	"testing"

	"github.com/anylock/anylock/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(*testing.T) conformance.Store {
		const url = "memory://conformance"
		return conformance.Store{URL: url, Traces: func(_ context.Context, namespace string) ([]string, error) {
			stored, _ := named.Load(url)
			b := stored.(*Backend)
			b.mu.Lock()
			defer b.mu.Unlock()
			var traces []string
			for key := range b.queues {
				if key.Namespace == namespace {
					traces = append(traces, "queue "+key.Name)
				}
			}
			for key := range b.marks {
				if key.Namespace == namespace {
					traces = append(traces, "mark "+key.Name)
				}
			}
			return traces, nil
		}}
	})
}
