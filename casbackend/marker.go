package casbackend

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// vouchTime is how long after it was asked for a marker vouches for the store's other
	// answers. [Config.Forgets] promises that no other incarnation answers so soon.
	vouchTime = 100 * time.Millisecond
	// A client with the longest quarantine writes the marker again this often, to show that
	// the length is still in use.
	markerRefresh = time.Minute
)

// causes explains the word by which a marker says why its quarantine began.
var causes = map[string]string{
	"empty":    "the store is new or has been emptied",
	"replaced": "the server has restarted, or another has become the leader",
}

// marker is one reading of the store's marker. It does not change.
type marker struct {
	incarnation string
	// since is when the last quarantine began, on the store's clock. It identifies that quarantine.
	since   int64
	longest time.Duration // the longest quarantine in use
	cause   string

	// These are on this client's clock. began and end, of the quarantine, are the latest that they can be.
	asked, began, end time.Time
	took              time.Duration // to read it
}

func (m *marker) encode() []byte {
	return fmt.Appendf(nil, "%s %d %d %s %s", format, m.since, m.longest.Milliseconds(), m.cause, m.incarnation)
}

func decodeMarker(value []byte) (*marker, error) {
	if len(value) == 0 {
		return new(marker), nil
	}
	fields := strings.SplitN(string(value), " ", 5)
	var since, longest int64
	if len(fields) != 5 || fields[0] != format || parseNumbers(fields[1:3], &since, &longest) != nil {
		return nil, fmt.Errorf("%w marker %.60q: it is damaged, or a later anylock's", backend.ErrInvalid, value)
	}
	length := time.Duration(min(longest, backend.MaxQuarantine.Milliseconds())) * time.Millisecond
	return &marker{since: since, longest: length, cause: fields[3], incarnation: fields[4]}, nil
}

// quarantineError is for a quarantine that has left to go.
func (m *marker) quarantineError(left time.Duration) error {
	return &backend.QuarantineError{Cause: causes[m.cause], Left: left}
}

// markers reads the marker for all of a client's requests, and begins a quarantine when one is due.
//
// A store with only compare-and-swap cannot check the marker in the same step as a write. So an
// answer counts once a marker that was asked for within vouchTime before it, or later, is unchanged.
//
// A backend with no quarantine has a nil *markers, for which recent returns nil and vouchFor true.
type markers struct {
	store  Store
	length time.Duration
	lane   *kit.Lane[struct{}, *marker]

	mu        sync.Mutex
	latest    *marker   // nil before the first
	connected time.Time // when the last connection was made
	// These are of the last read by readAhead.
	aheadAt   time.Time
	aheadDone chan struct{}
}

func newMarkers(store Store, length time.Duration) *markers {
	ms := &markers{store: store, length: length}
	ms.lane = kit.NewLane(kit.LaneConfig[struct{}, *marker]{
		Max: 1 << 20, Depth: 4, Stall: 500 * time.Millisecond, Linger: batchTimeout, Send: ms.send,
	})
	return ms
}

// reconnected notes a new connection, for which no earlier marker vouches.
func (ms *markers) reconnected() {
	if ms == nil {
		return
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.connected = time.Now()
}

func (ms *markers) reconnectedSince(m *marker) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.connected.After(m.asked)
}

// recent returns the marker to base a request on.
func (ms *markers) recent(ctx context.Context) (*marker, error) {
	if ms == nil {
		return nil, nil
	}
	ms.mu.Lock()
	m := ms.latest
	usable := m != nil && m.asked.After(ms.connected) && time.Since(m.asked) < ms.length
	ms.mu.Unlock()
	if !usable {
		return ms.lane.Do(ctx, struct{}{})
	}
	return m, nil
}

// readAhead is called before a request on r, which may be nil. If no marker will vouch for
// the answer, one is read meanwhile.
func (ms *markers) readAhead(r *record) {
	if ms == nil {
		return
	}
	ms.mu.Lock()
	spare, last := vouchTime-ms.latest.took, later(ms.latest.asked, ms.aheadAt)
	tooFar := spare <= 0 // even this marker would be too old
	covered := time.Since(last) < spare/2 && (r == nil || last.After(r.missed))
	if tooFar || covered {
		ms.mu.Unlock()
		return
	}
	done := make(chan struct{})
	ms.aheadAt, ms.aheadDone = time.Now(), done
	ms.mu.Unlock()
	ms.lane.Go(context.Background(), struct{}{}, func(*marker, error) { close(done) })
}

// known returns a marker that has been read, and was asked for no earlier than from, or nil.
func (ms *markers) known(from time.Time) *marker {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.latest
	// The wall clock counts a machine's sleep.
	if m == nil || !m.asked.After(ms.connected) || m.asked.Before(from) || m.asked.Before(from.Round(0)) {
		return nil
	}
	return m
}

// after returns a marker that was asked for no earlier than from.
func (ms *markers) after(ctx context.Context, from time.Time) (*marker, error) {
	if m := ms.known(from); m != nil {
		return m, nil
	}
	ms.mu.Lock()
	coming, done := ms.aheadAt.After(from), ms.aheadDone
	ms.mu.Unlock()
	if coming {
		select {
		case <-done:
		case <-ctx.Done():
		}
		if m := ms.known(from); m != nil {
			return m, nil
		}
	}
	return ms.lane.Do(ctx, struct{}{})
}

// vouchedFrom returns the earliest that a marker can have been asked for, and speak for r. A
// record that was missing may have gone a moment before, in a purge that changes no incarnation.
func (r *record) vouchedFrom() time.Time { return later(r.answered.Add(-vouchTime), r.missed) }

// vouchFor reports whether it is already known that the store had lost nothing more when it showed r.
func (ms *markers) vouchFor(r *record) bool {
	if ms == nil {
		return true
	}
	m := ms.known(r.vouchedFrom())
	return m != nil && m.since == r.marker.since
}

func (ms *markers) send(ctx context.Context, batch []struct{}) ([]*marker, error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	m, err := ms.read(ctx)
	for errors.Is(err, ErrConflict) {
		m, err = ms.read(ctx)
	}
	if err != nil {
		return nil, err
	}
	results := make([]*marker, len(batch))
	for i := range results {
		results[i] = m
	}
	return results, nil
}

// read brings the marker up to date, and returns it.
func (ms *markers) read(ctx context.Context) (*marker, error) {
	asked := time.Now()
	stored, err := ms.store.Get(ctx, Key{Kind: KindMarker})
	if err != nil {
		return nil, err
	}
	answered := time.Now()
	m, err := decodeMarker(stored.Value)
	if err != nil {
		return nil, err
	}
	if ms.update(m, stored) {
		if _, err := ms.store.Put(ctx, Key{Kind: KindMarker}, Write{Value: m.encode(), Version: stored.Version}); err != nil {
			return nil, err
		}
	}
	m.asked, m.took = asked, answered.Sub(asked)
	m.began = answered.Add(-time.Duration(max(stored.Counter-m.since, 0)) * time.Millisecond)

	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.latest != nil && ms.latest.since == m.since {
		m.began = earlier(m.began, ms.latest.began) // the store's clock may have been set back
	}
	m.end = m.began.Add(m.longest)
	if ms.latest == nil || asked.After(ms.latest.asked) {
		ms.latest = m
	}
	return m, nil
}

// update changes m, which is decoded from stored, and reports whether it has to be written.
func (ms *markers) update(m *marker, stored Record) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	missing := len(stored.Value) == 0
	switch {
	case missing || m.incarnation != stored.Incarnation:
		m.incarnation, m.since, m.cause = stored.Incarnation, max(stored.Counter, m.since+1), "replaced"
		m.longest = max(m.longest, ms.length)
		if ms.latest != nil {
			m.longest = max(m.longest, ms.latest.longest)
		}
		if missing {
			m.cause = "empty"
		}
		return true
	case ms.length > m.longest || stored.Age > m.longest+2*markerRefresh:
		m.longest = ms.length
		return true
	default:
		return ms.length == m.longest && stored.Age > markerRefresh
	}
}

func (ms *markers) close() {
	if ms != nil {
		ms.lane.Close()
	}
}

// quarantiner is the backend of a store that forgets.
type quarantiner struct{ *adapter }

var _ backend.Quarantiner = quarantiner{}

func (q quarantiner) SetQuarantine(length time.Duration) {
	q.markers.close()
	q.markers = nil
	if length > 0 {
		q.markers = newMarkers(q.store, length)
	}
}

func (q quarantiner) LastLoss(ctx context.Context, _ string) (time.Time, error) {
	if q.markers == nil {
		return time.Time{}, nil
	}
	m, err := q.markers.lane.Do(ctx, struct{}{})
	if err != nil {
		return time.Time{}, err
	}
	return m.began, nil
}
