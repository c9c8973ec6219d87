// Package plainkey writes any text as one part of a key, for stores that take few characters there.
package plainkey

import (
	"cmp"
	"strings"

	"github.com/anylock/anylock/backend/kit"
)

const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

// Escape writes each byte that is not plain as =XX, and the empty text as =.
func Escape(text string) string {
	escaped := kit.Escape(text, func(r rune) bool { return !strings.ContainsRune(plain, r) })
	return cmp.Or(strings.ReplaceAll(escaped, "%", "="), "=")
}

// Unescape undoes Escape.
func Unescape(part string) string {
	return kit.Unescape(strings.ReplaceAll(strings.TrimSuffix(part, "="), "=", "%"))
}
