// Package claimid makes and recognises the IDs of claims: 32 random lower-case hex digits.
package claimid

import (
	"crypto/rand"
	"encoding/hex"
	"strings"
)

const digits = 32

// New returns an ID that no other claim has.
func New() string {
	var id [digits / 2]byte
	_, _ = rand.Read(id[:]) // never fails
	return string(hex.AppendEncode(make([]byte, 0, digits), id[:]))
}

// Valid reports whether id could be a claim's.
func Valid(id string) bool { return len(id) == digits && strings.Trim(id, "0123456789abcdef") == "" }
