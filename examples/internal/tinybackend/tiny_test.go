package tinybackend

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/anylock/anylock/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(*testing.T) conformance.Store {
		return conformance.Store{URL: "tiny://", Traces: traces}
	})
}

func traces(_ context.Context, namespace string) (names []string, _ error) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	for _, k := range slices.AppendSeq(slices.Collect(maps.Keys(shared.queues)), maps.Keys(shared.marks)) {
		if k.Namespace == namespace {
			names = append(names, k.Name)
		}
	}
	return names, nil
}
