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

func (r *request) aboutMark() bool { return r.op == opMark || r.op == opUnmark }

// key returns the lock key, or the mark's.
func (r *request) key() string {
	if r.aboutMark() {
		return sideKey(r.claim.Key, r.slot(), "mark")
	}
	return lockKey(r.claim.Key)
}

// appendSideKeys declares the keys that the script derives from the name. By them a Cluster
// knows to hold a request back while they migrate.
func (r *request) appendSideKeys(args []any) []any {
	if r.aboutNode() || r.aboutMark() || r.lockKeyOnly {
		return args
	}
	k := r.claim.Key
	prefix := sidePrefix(k, r.slot())
	for _, kind := range [...]string{"state:", "claims:", "waiters:", "holders:", "expiries:"} {
		args = append(args, prefix+kind+k.Name)
	}
	return append(args, prefix+"released-"+r.claim.ID+":"+k.Name)
}

// encode returns the argument that serve.lua takes apart.
func (r *request) encode() []byte {
	c := &r.claim
	b := appendWords(make([]byte, 0, 128+len(c.Namespace)+len(c.Owner)), string(r.op))
	b = append(appendSidePrefix(b, c.Key, r.slot()), ' ')
	b = appendWords(b, c.ID)
	b = appendNumbers(b, int64(c.Limit), c.TTL.Milliseconds(), r.stamp, r.number, r.place, r.permit, bit(c.Lasting))
	return append(appendWords(b, r.client), c.Owner...)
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
