package casbackend

import "time"

// pacer has a client that writes a record again and again leave gaps. Such a client needs
// no read, so it would win every race against one that does.
type pacer struct {
	start, last time.Time // of the writes since the last gap
	writes      int
}

// A gap is a sixteenth of the time spent writing, up to maxGap. It comes after both of these.
const (
	pacedWrites = 64
	pacedTime   = 800 * time.Millisecond
	maxGap      = time.Second
)

// gap returns how long to wait before the next try.
func (p *pacer) gap() time.Duration {
	busy, idle := p.last.Sub(p.start), time.Since(p.last)
	due := p.writes >= pacedWrites && busy >= pacedTime
	owed := min(max(busy, pacedTime)/16, maxGap) - idle
	if due || owed <= 0 {
		*p = pacer{}
		return owed
	}
	return 0
}

func (p *pacer) wrote() {
	p.last = time.Now()
	if p.writes == 0 {
		p.start = p.last
	}
	p.writes++
}
