package redisbackend

import (
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// op names a function of the scripts in lua/.
type op string

const (
	opJoin     op = "join"
	opTry      op = "try"
	opRenew    op = "renew"
	opKeep     op = "keep"
	opHold     op = "hold"
	opReplace  op = "replace"
	opIdentify op = "identify"
	opRelease  op = "release"
	opLeave    op = "leave"
	opList     op = "list"
	opMark     op = "mark"
	opUnmark   op = "unmark"

	// Only on Redlock.
	opConfirm op = "confirm"
	opRestore op = "restore"
	opSurvey  op = "survey"
	opFound   op = "found"
)

// request is one call of a script's function.
type request struct {
	op    op
	claim backend.Claim
	// stamp orders the requests for one claim, whatever order they arrive in.
	stamp int64
	// number is a mark, or a holder's token. In a Redlock's release it is 1 to refuse the ID in any case.
	number int64
	// place and permit are a claim's position in the queue and its numbered
	// permit on Redlock.
	place, permit int64
	// client names the channel on which the claim is woken.
	client string

	lane lane
	// lockKeyOnly leaves out the side keys.
	lockKeyOnly bool
	// asking follows a Cluster's ASK redirection.
	asking bool
	// undeclared hides the side keys from a node that is importing their slot.
	undeclared bool
	// The marker is in the server's highest slot. In a Cluster slotsAbove says which that
	// is, unless ownsNoSlot.
	slotsAbove uint16
	ownsNoSlot bool
}

func (r *request) slot() uint16 { return slotOf(lockKey(r.claim.Key)) }

// aboutNode reports whether r concerns a Redlock node as a whole, and no namespace.
func (r *request) aboutNode() bool { return r.op == opSurvey || r.op == opFound }

func (r *request) mayWrite() bool { return r.op != opIdentify && (r.op != opMark || r.number > 0) }

// appendKeys adds the request's keys, in the order of serve.lua.
func (r *request) appendKeys(args []any) []any {
	if r.aboutNode() {
		return args
	}
	k := r.claim.Key
	lock := lockKey(k)
	if r.lockKeyOnly {
		return append(args, lock)
	}
	slot := slotOf(lock)
	if r.op == opMark || r.op == opUnmark {
		return append(args, sideKey(k, slot, "mark"))
	}
	args = append(args, lock)
	prefix := sidePrefix(k, slot)
	for _, kind := range [...]string{"state:", "claims:", "waiters:", "holders:", "expiries:"} {
		args = append(args, prefix+kind+k.Name)
	}
	return append(args, prefix+"released-"+r.claim.ID+":"+k.Name)
}

// encode returns the argument that serve.lua takes apart.
func (r *request) encode(keys int) []byte {
	c := &r.claim
	b := appendNumbers(make([]byte, 0, 160+len(c.Owner)), int64(keys))
	b = append(append(b, r.op...), ' ')
	b = append(append(b, c.ID...), ' ')
	b = appendNumbers(b, int64(c.Limit), c.TTL.Milliseconds(), r.stamp, r.number, r.place, r.permit, bit(c.Lasting))
	b = append(append(b, r.client...), ' ')
	return append(b, c.Owner...)
}

var lastStamp atomic.Int64

// nextStamp returns the time in microseconds, but always more than it last did.
func nextStamp() int64 {
	for {
		last := lastStamp.Load()
		if next := max(last+1, time.Now().UnixMicro()); lastStamp.CompareAndSwap(last, next) {
			return next
		}
	}
}
