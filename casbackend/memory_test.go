package casbackend_test

import (
	"context"
	"iter"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/casbackend"
)

// memory is the least that a store can be. Unlike etcd, which the example driver is tested
// on, it has no watch, drops nothing by itself, and counts by its clock.
type memory struct {
	mu      sync.Mutex
	records map[casbackend.Key]memoryRecord
	version int
	puts    atomic.Int64
}

type memoryRecord struct {
	casbackend.Record
	written time.Time
}

func newMemory() *memory { return &memory{records: map[casbackend.Key]memoryRecord{}} }

func (m *memory) Get(_ context.Context, key casbackend.Key) (casbackend.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, exists := m.records[key]
	r.Counter = time.Now().UnixMilli()
	if exists {
		r.Age = time.Since(r.written)
	}
	return r.Record, nil
}

func (m *memory) Put(_ context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	m.puts.Add(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[key].Version != w.Version {
		return "", casbackend.ErrConflict
	}
	m.version++
	m.records[key] = memoryRecord{casbackend.Record{Value: w.Value, Version: strconv.Itoa(m.version)}, time.Now()}
	return m.records[key].Version, nil
}

func (m *memory) Delete(_ context.Context, key casbackend.Key, version string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[key].Version != version {
		return casbackend.ErrConflict
	}
	delete(m.records, key)
	return nil
}

func (m *memory) all() map[casbackend.Key]memoryRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.records)
}

func (m *memory) Keys(_ context.Context, prefix casbackend.Key) iter.Seq2[casbackend.Key, error] {
	return func(yield func(casbackend.Key, error) bool) {
		for key := range m.all() {
			selected := key.Kind == prefix.Kind && key.Namespace == prefix.Namespace && strings.HasPrefix(key.Name, prefix.Name)
			if selected && !yield(key, nil) {
				return
			}
		}
	}
}
