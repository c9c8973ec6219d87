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

	mu       sync.Mutex
	queues   map[Bytes][]waiter // each sorted by ticket
	tickets  map[string]int64   // by ID; zero until the claim is in the queue
	admitted map[string]bool    // by ID; those that have yet to confirm it
}

type waiter struct {
	id     string
	ticket int64
}

func byTicket(w waiter, ticket int64) int { return cmp.Compare(w.ticket, ticket) }

// expect registers a claim that is about to be sent.
func (w *waiters) expect(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queues == nil {
		w.queues, w.tickets, w.admitted = map[Bytes][]waiter{}, map[string]int64{}, map[string]bool{}
	}
	w.tickets[id] = 0
	w.Add(id)
}

func (w *waiters) has(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, known := w.tickets[id]
	return known
}

// join puts a claim in its queue, unless it has left already.
func (w *waiters) join(queue Bytes, id string, ticket int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, expected := w.tickets[id]; expected {
		at, _ := slices.BinarySearchFunc(w.queues[queue], ticket, byTicket)
		w.queues[queue] = slices.Insert(w.queues[queue], at, waiter{id, ticket})
		w.tickets[id] = ticket
	}
}

// leave forgets a claim, and ends its wait.
func (w *waiters) leave(queue Bytes, id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ticket, known := w.tickets[id]
	if !known {
		return
	}
	if ticket != 0 {
		queued := w.queues[queue]
		at, _ := slices.BinarySearchFunc(queued, ticket, byTicket)
		skip := slices.Index(queued[at:], waiter{id, ticket}) // a database that lost data can repeat a ticket
		at += skip
		switch {
		case skip < 0:
			return // a forced release with the wrong name
		case len(queued) == 1:
			delete(w.queues, queue)
		case at == 0:
			w.queues[queue] = queued[1:]
		default:
			w.queues[queue] = slices.Delete(queued, at, at+1)
		}
	}
	delete(w.tickets, id)
	delete(w.admitted, id)
	w.Wake(id)
	w.Remove(id)
}

// admit wakes a waiter whose admission was announced. If that has overtaken the
// answer to its Acquire, it has no ticket yet, and renews.
func (w *waiters) admit(id string, durable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ticket, known := w.tickets[id]
	if !known {
		return
	}
	w.admitted[id] = true
	if durable {
		w.Grant(id, ticket)
	} else {
		w.Wake(id)
	}
}

func (w *waiters) isAdmitted(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.admitted[id]
}

// wakeThrough wakes the waiters in queue whose tickets are at most last.
func (w *waiters) wakeThrough(queue Bytes, last int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiter := range w.queues[queue] {
		if waiter.ticket > last {
			return
		}
		w.admitted[waiter.id] = true
		w.Wake(waiter.id)
	}
}

// newest returns, for each queue that has waiters here, their highest ticket.
func (w *waiters) newest() map[Bytes]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	newest := make(map[Bytes]int64, len(w.queues))
	for queue, queued := range w.queues {
		newest[queue] = queued[len(queued)-1].ticket
	}
	return newest
}
