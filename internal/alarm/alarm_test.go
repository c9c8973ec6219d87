package alarm

import (
	"runtime"
	"testing"
	"time"
)

func TestSetDoesNotPutOffACallThatIsDue(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var a Alarm
	defer a.Stop()
	called := make(chan struct{})
	f := func() { close(called) }
	due := time.Now().Add(100 * time.Microsecond)
	a.Set(due, f)
	for time.Now().Before(due) { // keeps the one thread from running the timer
	}
	a.Set(due.Add(time.Hour), f)
	select {
	case <-called:
	case <-time.After(5 * time.Second):
		t.Fatal("the call was put off")
	}
}
