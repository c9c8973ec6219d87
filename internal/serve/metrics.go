package serve

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/anylock/anylock"
)

type metrics struct {
	connections atomic.Int64

	mu       sync.Mutex
	requests map[answered]int64
}

type answered struct{ path, outcome string }

func (m *metrics) count(path, outcome string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.requests == nil {
		m.requests = map[answered]int64{}
	}
	m.requests[answered{path, outcome}]++
}

// writeMetrics uses Prometheus's text format.
func (s *Server) writeMetrics(w http.ResponseWriter, _ *http.Request) error {
	s.metrics.mu.Lock()
	requests := maps.Clone(s.metrics.requests)
	s.metrics.mu.Unlock()

	text := fmt.Appendf(nil, `# HELP anylock_serve_connections Connections that are open.
# TYPE anylock_serve_connections gauge
anylock_serve_connections %d
# HELP anylock_serve_waits Requests under way that may wait.
# TYPE anylock_serve_waits gauge
anylock_serve_waits %d
# HELP anylock_serve_requests_total Requests answered, by path and by ok or the kind of error.
# TYPE anylock_serve_requests_total counter
`, s.metrics.connections.Load(), len(s.waits))
	inOrder := func(a, b answered) int { return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(a.outcome, b.outcome)) }
	for _, r := range slices.SortedFunc(maps.Keys(requests), inOrder) {
		text = fmt.Appendf(text, "anylock_serve_requests_total{path=%q,outcome=%q} %d\n", r.path, r.outcome, requests[r])
	}
	writeBody(w, http.StatusOK, "text/plain; version=0.0.4", text)
	return nil
}

// health tells a caller with no token nothing about the store.
func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	err := s.client.Ping(r.Context())
	if err != nil && !s.admits(r) {
		return anylock.ErrUnavailable
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
