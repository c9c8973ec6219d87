// Package httpclock tells a store's time from the Date header of its answers.
package httpclock

import (
	"fmt"
	"net/http"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// rounding is what an HTTP date leaves out.
	rounding = time.Second
	// skew is how far the clocks of one store's servers may differ.
	skew = time.Second

	// MaxAgeLag is the most by which the result of Age is too low, on servers whose clocks agree.
	MaxAgeLag = 2*rounding + skew
)

// Now returns the time of an answer, in whole seconds.
func Now(header http.Header) (time.Time, error) {
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		return time.Time{}, fmt.Errorf("%w server: its answer has no Date header, and locks need its clock", backend.ErrInvalid)
	}
	return now, nil
}

// Age returns the least time that can have passed between two of a store's times, which are
// in whole seconds. It is zero if written is.
func Age(written, now time.Time) time.Duration {
	if written.IsZero() {
		return 0
	}
	return max(now.Sub(written)-rounding-skew, 0)
}
