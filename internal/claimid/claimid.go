// Package claimid makes and recognises the IDs of claims: 32 lower-case hex digits.
//
// An ID is random, except that a few beginnings are reserved for IDs that are made
// from another. Those keep enough of it to tell which.
package claimid

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/anylock/anylock/backend"
)

const (
	digits    = 32
	hexDigits = "0123456789abcdef"

	revoked = "00000000"
	copied  = "11111111"
	paired  = "22222222"
)

// New returns an ID that no other claim has.
func New() string {
	var random [digits / 2]byte
	_, _ = rand.Read(random[:]) // never fails
	id := string(hex.AppendEncode(make([]byte, 0, digits), random[:]))
	if IsRevoked(id) || IsCopy(id) || IsPaired(id) {
		return New()
	}
	return id
}

// Valid reports whether id could be a claim's.
func Valid(id string) bool { return len(id) == digits && strings.Trim(id, hexDigits) == "" }

// Check returns ErrInvalid unless id is valid, for an adapter that stores it unescaped.
func Check(id string) error {
	if !Valid(id) {
		return fmt.Errorf("%w: the ID %q is not 32 lower-case hex digits", backend.ErrInvalid, id)
	}
	return nil
}

// Revoked returns the ID that a claim has once it is revoked. Its holder can work
// that out too, and so let go of it.
func Revoked(id string) string { return revoked + id[len(revoked):] }

// IsRevoked reports whether id is that of a revoked claim.
func IsRevoked(id string) bool { return strings.HasPrefix(id, revoked) && Valid(id) }

// Copy returns a new ID for a copy of the claim id in another store.
func Copy(id string) string { return copied + Origin(id) + New()[:8] }

// IsCopy reports whether id came from Copy.
func IsCopy(id string) bool { return strings.HasPrefix(id, copied) && Valid(id) }

// Paired returns the ID in the old store of a claim that is made in both stores of a move.
func Paired(id string) string { return paired + id[len(paired):] }

// IsPaired reports whether id came from Paired.
func IsPaired(id string) bool { return strings.HasPrefix(id, paired) }

// Successor returns a new ID for the claim id, under which another process resumes it.
func Successor(id string) string {
	fresh := New()
	return fresh[:8] + Origin(id) + fresh[24:]
}

// Origin is what an ID has in common with those that Revoked, Copy, Paired and Successor make of it.
func Origin(id string) string { return id[8:24] }

// Twin turns a claim's ID in one store of a move into its ID in the other. They
// differ because the two may be namespaces of one store, where an ID is one claim.
func Twin(id string) string {
	twin := strings.Map(func(r rune) rune {
		if i := strings.IndexRune(hexDigits, r); i >= 0 {
			return rune(hexDigits[i^1])
		}
		return r
	}, id)
	if IsRevoked(id) {
		return Revoked(twin)
	}
	return twin
}
