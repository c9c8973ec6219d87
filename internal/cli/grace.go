package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/cli/supervise"
)

// gracesPerLease is how many times its grace a lease must last. KILL comes before the
// lease's end, and TERM a grace earlier. The renewal is sent after the first third, so
// this leaves it most of the second to succeed in.
const gracesPerLease = 3

// longestGrace keeps the lease within the longest quarantine.
const longestGrace = backend.MaxQuarantine / gracesPerLease

// fitGrace makes room for --grace in the lease, or says why there is none. It raises
// a TTL that nobody chose. It never raises the quarantine, which all clients share.
func (f *runFlags) fitGrace(url string) error {
	if !f.Changed("grace") {
		return nil
	}
	grace := f.grace.Duration
	lease := gracesPerLease * grace
	chosenTTL := cmp.Or(f.ttl.Duration, urlTTL(url))
	switch {
	case runtime.GOOS == "windows":
		return errors.New("--grace: Windows has no TERM to send first")
	case grace < 0 || grace > longestGrace:
		return fmt.Errorf("--grace %v: it must be between 0 and %v", grace, longestGrace)
	case f.Changed("max-hold") && f.maxHold.Duration < 2*grace:
		return fmt.Errorf("--grace %v counts towards --max-hold, which must be at least twice as long", grace)
	case chosenTTL > 0 && chosenTTL < lease:
		return fmt.Errorf("--grace %v must end before the lease does, so it needs --ttl %v or more, and the TTL is %v", grace, lease, chosenTTL)
	}

	for _, info := range storeInfos(url) {
		if info.Quarantine > 0 && info.Quarantine < lease {
			return fmt.Errorf("--grace %v needs a lease of %v, and the quarantine of %s allows %v: give --grace %v or less, or put quarantine=%v in every client's URL",
				grace, lease, info.Store, info.Quarantine, (info.Quarantine / gracesPerLease).Truncate(time.Millisecond), lease)
		}
		if info.MaxTTL > 0 && info.MaxTTL < lease {
			return fmt.Errorf("--grace %v needs a TTL of %v, and %s takes at most %v", grace, lease, info.Store, info.MaxTTL)
		}
	}
	if !f.Changed("ttl") && chosenTTL == 0 && lease > backend.DefaultTTL {
		return f.Set("ttl", lease.String())
	}
	return nil
}

// warnOfShortLease covers what fitGrace cannot know: a server that grants less than the TTL.
func warnOfShortLease(ctx context.Context, l anylock.Lease, grace time.Duration) {
	room := func() time.Duration { return supervise.RoomForGrace(time.Until(l.ValidUntil())) }
	if grace == 0 || room() >= grace {
		return
	}
	// It may only be that part of the lease went by in the wait.
	if l.Renew(ctx) == nil && room() < grace {
		say("warning: the store grants a lease of only %s, so if that runs out, the grace is %v and not %v",
			span(time.Now(), l.ValidUntil()), room().Round(100*time.Millisecond), grace)
	}
}
