package backend

import (
	"context"
	"iter"
)

// Replacer is a Backend that can give a claim another ID. Client.Revoke needs it.
type Replacer interface {
	// Replace gives the live claim oldID of k the ID newID, in one step and from any
	// client. The claim keeps its place, its token and its owner, and lasts at least
	// until the Until of every ticket that oldID was given.
	//
	// From then on oldID has no claim: its Renew returns ErrLost, and its Release
	// reports false and leaves the claim alone. Release of newID removes the claim.
	//
	// If oldID has no claim, Replace returns ErrLost, or in a quarantine a
	// [QuarantineError]. It may be repeated. The two IDs differ.
	Replace(ctx context.Context, k Key, oldID, newID string) error
}

// MarkLister is a Backend that can list its marks. Client.Marks needs it, and so
// does carrying marks over to another store.
type MarkLister interface {
	// Marks yields the marks of the names in prefix's namespace that start with its
	// Name, each once and in any order. It leaves out the mark of the empty name, and
	// ends after yielding an error.
	Marks(ctx context.Context, prefix Key) iter.Seq2[Mark, error]
}

// Mark is a name's mark as Marks shows it.
type Mark struct {
	Name  string
	Value int64
}
