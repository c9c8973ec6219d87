package trial

import (
	"github.com/anylock/anylock/internal/lab/control"
	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/worker"
)

// Fault is a column of the matrix.
type Fault struct {
	Name, Title string
	// Always keeps the fault in a default run on a Twin too.
	Always bool

	event   guarantees.Event // empty where nothing fails
	servers bool             // it befalls the servers, and not a holder
	scripts func(Store) []script
}

// script is one way to bring a fault about.
type script struct {
	story string
	play  func(*stage)
}

// Faults lists the faults.
var Faults = []Fault{
	{Name: "none", Title: "No fault", Always: true,
		scripts: everywhere("Three workers take turns.", func(s *stage) { s.Sleep(TTL) })},
	longWork,
	holderKilled,
	holderPaused,
	{Name: "holder-cut", Title: "Holder cut off", event: guarantees.LinkCut,
		scripts: everywhere("Just after a grant, the holder's network falls silent until another has taken over.", cutHolder)},
	{Name: "bad-replies", Title: "Slow and lost replies", event: guarantees.LinkCut,
		scripts: everywhere("The reply to a Lock is lost; that to a renewal comes after the lease's end; an Unlock arrives during the next holder's lease.", spoilReplies)},
	{Name: "restart", Title: "Server killed and restarted", event: guarantees.Restart, servers: true, scripts: restart},
	{Name: "failover", Title: "Leader or primary lost", event: guarantees.Failover, servers: true, scripts: failover},
	{Name: "planned-failover", Title: "Planned failover", event: guarantees.Failover, servers: true, scripts: plannedFailover},
	{Name: "minority-down", Title: "Minority down", event: guarantees.Restart, servers: true, scripts: minorityDown},
	{Name: "majority-down", Title: "Majority down", event: guarantees.Restart, servers: true, scripts: majorityDown},
	{Name: "empty-node", Title: "Node restarted empty", event: guarantees.DataLost, servers: true, scripts: emptyNode},
	{Name: "rolling-restart", Title: "Quick rolling restart", event: guarantees.DataLost, servers: true, scripts: rollingRestart},
	{Name: "flush", Title: "Data flushed", event: guarantees.DataLost, servers: true, scripts: flush},
	{Name: "eviction", Title: "Keys evicted", event: guarantees.DataLost, servers: true, scripts: eviction},
	{Name: "early-expiry", Title: "Early expiry, standing in for a clock jump", event: guarantees.ClockJump, servers: true, scripts: earlyExpiry},
}

var (
	longWork = Fault{Name: "long-work", Title: "Work outlasts the TTL",
		scripts: everywhere("A holder works for one and a half TTLs.", workLong)}
	holderKilled = Fault{Name: "holder-killed", Title: "Holder killed", event: guarantees.HolderKilled,
		scripts: everywhere("The holder is killed just after its grant.", killAt(worker.Working))}
	holderPaused = Fault{Name: "holder-paused", Title: "Holder paused past its TTL", event: guarantees.HolderPaused, Always: true,
		scripts: everywhere("The holder is stopped between checking its lease and writing, and wakes during a later lease.", pauseAt(worker.Checked))}
)

func everywhere(story string, play func(*stage)) func(Store) []script {
	return func(Store) []script { return []script{{story, play}} }
}

// Usual reports whether a default run has the fault on the store.
func (f Fault) Usual(s Store) bool { return !s.Twin || f.servers || f.Always }

// Promise returns the worst that the guarantees let the fault do to the store.
//
// A store that no clock can mislead has its claim removed by force. That is a forced
// release and no clock jump, so two holders contradict nothing there.
func (f Fault) Promise(s Store) (promise guarantees.Outcome, forced bool) {
	switch row, _ := guarantees.Find(s.row); {
	case f.event == "":
		return guarantees.Holds, false
	case f.event == guarantees.ClockJump && s.expire == nil:
		return guarantees.TwoHolders, true
	case f.Name == "restart" && s.shape == redlock: // its nodes keep nothing
		return row.Cells[guarantees.DataLost].Outcome, false
	default:
		return row.Cells[f.event].Outcome, false
	}
}

// Control is a flawed lock, with the fault that exposes it.
type Control struct {
	Flaw  control.Flaw
	Title string
	// Sign is what the checker must find.
	Sign  history.Kind
	Fault Fault
}

// Controls lists the controls. Each meets the script that the stores meet, aimed
// between its two commands where its flaw is to have two.
var Controls = []Control{
	{control.SetThenExpire, "SETNX, then EXPIRE", history.Stuck,
		holderKilled.aimed("The holder is killed between SETNX and EXPIRE.", killAt(worker.LockGap))},
	{control.BlindDelete, "DEL without the owner check", history.Overlap, holderPaused},
	{control.GetThenDelete, "GET, then DEL", history.Overlap,
		holderPaused.aimed("The holder is stopped between GET and DEL, and wakes during a later lease.", pauseAt(worker.UnlockGap))},
	{control.NoRenewal, "No renewal under long work", history.Overlap, longWork},
	{control.LateToken, "Token from INCR after the grant", history.TokenOrder,
		holderPaused.aimed("The holder is stopped between SET and INCR, and wakes during a later lease.", pauseAt(worker.LockGap))},
}

func (f Fault) aimed(story string, play func(*stage)) Fault {
	f.scripts = everywhere(story, play)
	return f
}
