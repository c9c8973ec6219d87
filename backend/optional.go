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

// Adopter is a Replacer whose holders can pass from one client to another. Client.Detach
// and Client.Resume need it. A backend that keeps nothing for a holder can embed
// kit.StatelessAdopter.
//
// To detach a holder, the core renews it with Lasting set, and then calls Disown. To resume
// it, the core gives it a new ID with Replace, and then calls Adopt and Renew.
type Adopter interface {
	Replacer

	// Adopt readies the backend to renew and release the holder t, which any client may
	// have acquired. The claim is lasting. t is made from its listing, so it has no Until.
	// If the claim is gone, Adopt may return ErrLost or leave that to Renew. On a store of several
	// nodes it must fail unless enough of them have the claim that no other ID can hold in its place.
	//
	// Several clients may adopt and renew one ID at once, and none may harm the claim by it.
	Adopt(ctx context.Context, t Ticket) error

	// Disown drops what the backend keeps for the holder t, and asks the store nothing. The claim
	// stays until its TTL has run out, even past Close. An ID that is unknown is no error.
	Disown(t Ticket)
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
