// Package guarantees says what each deployment keeps through each event. The
// manual prints this table, and the lab checks its results against it.
package guarantees

// Event is something that happens to a holder or a store.
type Event string

// The events, as the manual names them.
const (
	HolderKilled Event = "Holder killed"
	HolderPaused Event = "Holder paused"
	LinkCut      Event = "Link cut"
	Restart      Event = "Server restarted"
	Failover     Event = "Failover"
	DataLost     Event = "Data lost"
	ClockJump    Event = "Clock jump"
)

// Events lists the table's columns.
var Events = []Event{HolderKilled, HolderPaused, LinkCut, Restart, Failover, DataLost, ClockJump}

// Outcome is the worst that an event can do.
type Outcome string

const (
	// Holds means that no two leases overlap, and tokens rise.
	Holds Outcome = "holds"
	// Fenced is Holds, but the old holder may act on a lease that has ended.
	Fenced Outcome = "holds, fence"
	// TwoHolders means that leases can overlap. Tokens still rise.
	TwoHolders Outcome = "two holders"
	// TokensFall means that leases can overlap and tokens can fall.
	TokensFall Outcome = "two holders, tokens fall"
	// Impossible means that the deployment has no such event.
	Impossible Outcome = "–"
)

// Cell is an outcome and what shows it.
type Cell struct {
	Outcome Outcome
	// Test is a package's folder, a test, and perhaps a case of the conformance
	// suite, with spaces between. It is empty where the outcome is reasoned.
	Test string
}

// Deployment is one row of the table.
type Deployment struct {
	Name string
	// URL has the deployment's scheme and parameters.
	URL   string
	Cells map[Event]Cell
}

// Find returns the deployment of that name.
func Find(name string) (Deployment, bool) {
	for _, d := range Deployments {
		if d.Name == name {
			return d, true
		}
	}
	return Deployment{}, false
}
