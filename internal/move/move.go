// Package move decides, from two stores' epoch marks, whose tokens a client of
// both hands out. It does no I/O, so that its test can enumerate the protocol.
package move

// Marks are the epoch marks of the old and the new store.
type Marks struct{ Old, New int64 }

// Lead returns the epoch of a token and whether its number is the new store's.
//
// The marks must be read while holding the name in both stores. A client of one
// store raises its mark before it is granted anything, so the read sees the epoch
// of every earlier holder. oldEpoch, from the old store's URL, stands in for a
// mark that the store has lost.
func (m Marks) Lead(oldEpoch int64) (epoch int64, fromNew bool) {
	old := max(m.Old, oldEpoch)
	return max(old, m.New), m.New > old
}
