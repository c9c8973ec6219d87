//go:build unix

package supervise

import (
	"slices"
	"time"
)

// member is a process of the command's group.
type member struct {
	Process
	busy bool // it is running, or waits for a processor or a disk
	dead bool // it has yet to be reaped
}

// membersWithin is members for a caller with a deadline to keep. It gives up with none.
func membersWithin(group int, limit time.Duration) []member {
	found := make(chan []member, 1)
	go func() { found <- members(group) }()
	select {
	case all := <-found:
		return all
	case <-time.After(limit):
		return nil
	}
}

// add notes the members that it lacks.
func (e *Ended) add(all []member) {
	for _, m := range all {
		e.addProcess(m.Process)
	}
}

// merge takes in what another process did to the same group.
func (e *Ended) merge(other Ended) {
	e.Group, e.Killed = other.Group, e.Killed || other.Killed
	for _, p := range other.Processes {
		e.addProcess(p)
	}
}

func (e *Ended) addProcess(p Process) {
	if !slices.ContainsFunc(e.Processes, func(known Process) bool { return known.PID == p.PID }) {
		e.Processes = append(e.Processes, p)
	}
}
