package sqlstore

import (
	"cmp"
	"slices"
	"sync"

	"github.com/anylock/anylock/internal/wake"
)

// waiters knows where this backend's waiters stand. A queue admits in the order
// of its tickets, so one number from the database tells which of them to wake.
type waiters struct {
	wake.Board

	mu      sync.Mutex
	queues  map[Bytes][]waiter // each sorted by ticket
	tickets map[string]int64   // by ID
}

type waiter struct {
	id     string
	ticket int64
}

func byTicket(w waiter, ticket int64) int { return cmp.Compare(w.ticket, ticket) }

func (w *waiters) join(queue Bytes, id string, ticket int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queues == nil {
		w.queues, w.tickets = map[Bytes][]waiter{}, map[string]int64{}
	}
	at, _ := slices.BinarySearchFunc(w.queues[queue], ticket, byTicket)
	w.queues[queue] = slices.Insert(w.queues[queue], at, waiter{id, ticket})
	w.tickets[id] = ticket
}

// leave forgets id if it waits in queue, and ends its wait.
func (w *waiters) leave(queue Bytes, id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ticket, ok := w.tickets[id]
	if !ok {
		return
	}
	line := w.queues[queue]
	at, _ := slices.BinarySearchFunc(line, ticket, byTicket)
	// A database that lost data can repeat a ticket.
	skip := slices.Index(line[at:], waiter{id, ticket})
	switch at += skip; {
	case skip < 0:
		return
	case len(line) == 1:
		delete(w.queues, queue)
	case at == 0:
		w.queues[queue] = line[1:]
	default:
		w.queues[queue] = slices.Delete(line, at, at+1)
	}
	if delete(w.tickets, id); len(w.tickets) == 0 {
		w.queues, w.tickets = nil, nil // maps do not shrink
	}
	w.Wake(id)
	w.Remove(id)
}

// wakeThrough wakes the waiters in queue whose tickets are at most last.
func (w *waiters) wakeThrough(queue Bytes, last int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiter := range w.queues[queue] {
		if waiter.ticket > last {
			return
		}
		w.Wake(waiter.id)
	}
}

// newest returns, for each queue that has waiters here, their highest ticket.
func (w *waiters) newest() map[Bytes]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	newest := make(map[Bytes]int64, len(w.queues))
	for queue, line := range w.queues {
		newest[queue] = line[len(line)-1].ticket
	}
	return newest
}
