package sqlstore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// lengthKept is how long the marker counts a length of quarantine after its last
// lease has run out. The servers' routines repeat it.
const lengthKept = time.Minute

// Marker is what a server's routine says of its marker. Lengths are in microseconds.
type Marker struct {
	// Generation rises each time that the tables are made or a quarantine begins.
	Generation int64 `json:"generation"`
	// Longest is the longest quarantine that a client uses.
	Longest int64 `json:"longest"`
	// Cause is a key of causes, or "new" if there has been no quarantine.
	Cause string `json:"cause"`
	// Age is how long ago the last quarantine began, and Left how much longer it lasts.
	Age  int64 `json:"age"`
	Left int64 `json:"left"`
}

var causes = map[string]string{
	"emptied":  "the database has lost anylock's tables or their rows",
	"failover": "the database has moved to another server",
	"restart":  "the database has restarted, and is not set to keep every commit",
	"behind":   "the database has gone back to an earlier state",
}

func (m Marker) err() error {
	return &backend.QuarantineError{Cause: causes[m.Cause], Left: time.Duration(m.Left) * time.Microsecond}
}

// Seen is a client's length of quarantine, and what it last saw of the marker. By
// that the database notices a loss that left no trace in it.
type Seen struct{ Quarantine, Generation, Longest int64 }

// Arguments returns the last arguments of a server's routine.
func (s Seen) Arguments() string {
	return fmt.Sprintf("%d, %d, %d", s.Quarantine, s.Generation, s.Longest)
}

// markerMemory keeps the latest marker that a backend has seen.
type markerMemory struct {
	mu     sync.Mutex
	latest Marker
	at     time.Time
}

func (m *markerMemory) remember(marker Marker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if marker.Generation >= m.latest.Generation {
		m.latest, m.at = marker, time.Now()
	}
}

func (m *markerMemory) seen(quarantine time.Duration) Seen {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := Seen{Quarantine: quarantine.Microseconds(), Generation: m.latest.Generation}
	if time.Since(m.at) < time.Duration(m.latest.Longest)*time.Microsecond+lengthKept {
		seen.Longest = m.latest.Longest
	}
	return seen
}

// quarantiner is a store whose Engine keeps a marker.
type quarantiner struct{ *store }

var _ backend.Quarantiner = quarantiner{}

// NewQuarantiner is New for an Engine that keeps a marker.
func NewQuarantiner(config Config) backend.Backend {
	s := newStore(config)
	s.quarantine = backend.DefaultQuarantine
	return quarantiner{s}
}

func (q quarantiner) SetQuarantine(length time.Duration) { q.quarantine = length }

// LastLoss is the same for every namespace, since the tables have one marker.
func (q quarantiner) LastLoss(ctx context.Context, namespace string) (time.Time, error) {
	r, err := q.do(ctx, newOp(Mark, queueOf(backend.Key{Namespace: namespace})))
	if _, lost := causes[r.marker.Cause]; !lost {
		return time.Time{}, err
	}
	return time.Now().Add(-time.Duration(r.marker.Age) * time.Microsecond), nil
}

func (q quarantiner) Info() backend.Info {
	info := q.store.Info()
	info.Quarantine = q.quarantine
	if q.quarantine == 0 {
		info.Caveats = append([]backend.Caveat{backend.LossyFailover}, info.Caveats...)
	}
	return info
}

// AtRisk says, for a warning, what a loss of data can cost.
func AtRisk(quarantine bool) string {
	if quarantine {
		return "the marks of scheduled jobs, minimum holds and handed-over locks that no running client knows"
	}
	return "locks that are held"
}
