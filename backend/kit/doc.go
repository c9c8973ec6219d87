// Package kit has what every adapter needs, whatever its store:
//
//   - A [Lane] sends the requests that queue up behind one in flight as one batch.
//   - [Wakeups] carry a store's hints to the waiters of this process.
//   - [Tasks] are the goroutines that sweep and watch, and end with the backend.
//   - A [Pool] lends connections, and replaces those that have fallen silent.
//   - [Pages] and [ReadEach] make the iterators of List and Marks.
//   - [Escape] makes a name one segment of a key or a path.
//
// Package queue has the rules that decide who holds. A store that offers
// compare-and-swap needs neither: package casbackend makes a whole adapter of it.
package kit
