package ordered

import (
	"sync/atomic"
	"time"
)

// shortWait is the longest wait that is not worth a write.
const shortWait = 250 * time.Millisecond

// WaitTime is for a store in which a waiter comes to hold without any write, so that nothing there
// says when. After a long wait the backend writes its length itself, and List adds that to the
// claim's arrival for [backend.Entry.Granted]. The zero WaitTime is that of a claim that has not waited.
type WaitTime struct{ began atomic.Pointer[time.Time] }

// Begin is for a claim that has to wait.
func (w *WaitTime) Begin() { w.began.Store(new(time.Now())) }

// Unwritten returns how long the claim has waited, or zero if that need not be written.
func (w *WaitTime) Unwritten() time.Duration {
	if began := w.began.Load(); began != nil && time.Since(*began) > shortWait {
		return time.Since(*began)
	}
	return 0
}

// End is for a claim whose ticket says that it holds.
func (w *WaitTime) End() { w.began.Store(nil) }
