package redisbackend

import (
	"fmt"
	"strconv"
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
	// number is a mark, or a holder's token.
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

// appendKeys adds the request's keys, in the order of batch.lua.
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

// encode returns the argument that batch.lua takes apart.
func (r *request) encode(keys int) []byte {
	c := &r.claim
	b := make([]byte, 0, 160+len(c.Owner))
	b = append(strconv.AppendInt(b, int64(keys), 10), ' ')
	b = append(append(b, r.op...), ' ')
	b = append(append(b, c.ID...), ' ')
	for _, n := range [...]int64{int64(c.Limit), c.TTL.Milliseconds(), r.stamp, r.number, r.place, r.permit, bit(c.Lasting)} {
		b = append(strconv.AppendUint(b, uint64(n), 10), ' ')
	}
	b = append(append(b, r.client...), ' ')
	return append(b, c.Owner...)
}

// status is the first word of a reply.
type status string

const (
	statusOK          status = "ok"
	statusHeld        status = "held"
	statusWaiting     status = "waiting"
	statusBusy        status = "busy"
	statusGone        status = "gone"
	statusError       status = "error"
	statusQuarantined status = "quarantined"
)

// reply is the outcome of one request. If err is set, the rest is empty.
type reply struct {
	err    error
	status status
	// number is a token or a mark.
	number int64
	// recheck is how long a waiter can sleep before something may expire, or what is
	// left of a quarantine.
	recheck       time.Duration
	place, permit int64
	rows          []string
	server        serverInfo
	// The request was served between sent and received.
	sent, received time.Time
	// confirmed is when the arbiters were asked who named the server, if there are any.
	confirmed time.Time
}

// serverInfo is what a script has looked up about its server.
type serverInfo struct {
	// These come from the marker, so they are empty if the quarantine is off.
	incarnation        string
	longest, sinceLoss time.Duration
	// runID identifies a Redlock node.
	runID string
}

func decodeServer(value any) (s serverInfo) {
	fields, _ := value.([]any)
	fields = append(fields, make([]any, 4)...)
	longest, _ := fields[1].(int64)
	sinceLoss, _ := fields[2].(int64)
	s.incarnation, _ = fields[0].(string)
	s.runID, _ = fields[3].(string)
	s.longest, s.sinceLoss = time.Duration(longest)*time.Millisecond, time.Duration(sinceLoss)*time.Millisecond
	return s
}

func decodeReply(value any) reply {
	fields, _ := value.([]any)
	if len(fields) == 0 {
		return reply{err: fmt.Errorf("unexpected reply %v", value)}
	}
	var numbers [4]int64
	var r reply
	for i, field := range fields {
		switch field := field.(type) {
		case string:
			r.status = status(field)
		case int64:
			numbers[i-1] = field
		case []any:
			r.rows = make([]string, len(field))
			for j := range field {
				r.rows[j], _ = field[j].(string)
			}
		}
	}
	if r.status == statusError {
		return reply{err: serverError(r.rows[0])}
	}
	r.number, r.recheck, r.place, r.permit = numbers[0], time.Duration(numbers[1])*time.Millisecond, numbers[2], numbers[3]
	return r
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
