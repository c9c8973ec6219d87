package redisbackend

import (
	"fmt"
	"time"
)

// status is the first word of a reply.
type status string

const (
	statusFailed      status = "" // the reply has an error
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
	server        *serverInfo
	// The request was served between sent and received.
	sent, received time.Time
	// confirmed is when the arbiters were asked who named the server, if there are any.
	confirmed time.Time
}

// serverInfo is what a script has looked up about its server.
type serverInfo struct {
	// These come from the marker, so they are empty if the quarantine is off.
	incarnation string
	longest     time.Duration
	lastLoss    time.Time // when the last quarantine began
	// marker is the marker's value, if there was nothing to see to.
	marker string
	// runID identifies a Redlock node.
	runID string
}

func decodeServer(value any) *serverInfo {
	s := &serverInfo{}
	fields, _ := value.([]any)
	fields = append(fields, make([]any, 5)...)
	longest, _ := fields[1].(int64)
	sinceLoss, _ := fields[2].(int64)
	s.incarnation, _ = fields[0].(string)
	s.marker, _ = fields[3].(string)
	s.runID, _ = fields[4].(string)
	s.longest = time.Duration(longest) * time.Millisecond
	s.lastLoss = time.Now().Add(-time.Duration(sinceLoss) * time.Millisecond)
	return s
}

func decodeReply(req *request, value any) reply {
	token, quick := value.(int64)
	if quick && req.op == opRelease {
		return reply{status: statusOK}
	}
	if quick {
		return reply{status: statusHeld, number: token, place: req.place, permit: 1}
	}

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
