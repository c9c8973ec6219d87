package sqlstore

import (
	"cmp"
	"slices"
	"sync"

	"github.com/anylock/anylock/backend/kit"
)

// waiters knows where this backend's waiters stand. A queue admits in the order
// of its tickets, so one number from the database tells which of them to wake.
type waiters struct {
	kit.Wakeups

	mu     sync.Mutex
	byID   map[string]*waiter
	queues map[Bytes][]*waiter // each sorted by ticket
}

type waiter struct {
	id       string
	queue    Bytes
	ticket   int64 // zero until the claim is in the queue
	admitted bool  // it holds, and has yet to confirm that
}

func byTicket(w *waiter, ticket int64) int { return cmp.Compare(w.ticket, ticket) }

// expect registers a claim that is about to be sent.
func (ws *waiters) expect(queue Bytes, id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byID[id] = &waiter{id: id, queue: queue}
	ws.Add(id)
}

// state reports whether id is a waiter of this backend, and whether it has been admitted.
func (ws *waiters) state(id string) (known, admitted bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[id]
	return w != nil, w != nil && w.admitted
}

// any reports whether this backend has waiters in queue.
func (ws *waiters) any(queue Bytes) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return len(ws.queues[queue]) > 0
}

// join puts a claim in its queue, unless it has left already.
func (ws *waiters) join(id string, ticket int64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[id]; w != nil {
		at, _ := slices.BinarySearchFunc(ws.queues[w.queue], ticket, byTicket)
		w.ticket, ws.queues[w.queue] = ticket, slices.Insert(ws.queues[w.queue], at, w)
	}
}

// leave forgets a claim, and ends its wait.
func (ws *waiters) leave(queue Bytes, id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[id]
	if w == nil || w.queue != queue { // a forced release can have the wrong name
		return
	}
	delete(ws.byID, id)
	ws.Remove(id)
	switch queued := ws.queues[queue]; {
	case w.ticket == 0:
	case len(queued) == 1:
		delete(ws.queues, queue)
	case queued[0] == w:
		ws.queues[queue] = queued[1:]
	default:
		at, _ := slices.BinarySearchFunc(queued, w.ticket, byTicket)
		at += slices.Index(queued[at:], w) // a database that lost data can repeat a ticket
		ws.queues[queue] = slices.Delete(queued, at, at+1)
	}
}

// admit wakes a waiter whose admission was announced. If that has overtaken the
// answer to its Acquire, it has no ticket yet, and renews.
func (ws *waiters) admit(id string, durable bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[id]; w != nil {
		w.admitted = true
		if durable {
			ws.Grant(id, w.ticket)
		} else {
			ws.Wake(id)
		}
	}
}

// wakeThrough wakes the waiters in queue whose tickets are at most last.
func (ws *waiters) wakeThrough(queue Bytes, last int64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.queues[queue] {
		if w.ticket > last {
			return
		}
		w.admitted = true
		ws.Wake(w.id)
	}
}

// newest returns, for each queue that has waiters here, their highest ticket.
func (ws *waiters) newest() map[Bytes]int64 {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	newest := make(map[Bytes]int64, len(ws.queues))
	for queue, queued := range ws.queues {
		newest[queue] = queued[len(queued)-1].ticket
	}
	return newest
}
