// Package escape turns a name into one segment of a path. Distinct names give
// distinct segments, and a name that the store takes as it is stays as it is,
// so that other lock libraries can meet it.
package escape

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Mark starts the segment of a name's mark. No name's own segment starts so,
// since there a % is always followed by two hex digits.
const Mark = "%mark:"

// Key returns the segment of name on etcd, which refuses no byte.
func Key(name string) string {
	return percent(name, func(rune) bool { return false })
}

// Node returns the segment of name on ZooKeeper.
func Node(name string) string {
	dots := name == "." || name == ".."
	return percent(name, func(r rune) bool {
		// The server looks at UTF-16 and refuses surrogates, so nothing above U+FFFF
		// passes. A byte that is not UTF-8 comes here as U+FFFD.
		return dots || unicode.IsControl(r) || 0xD800 <= r && r <= 0xF8FF || r >= 0xFFF0
	})
}

// Name undoes Key and Node. Another library's segment may have a stray %, and is
// then returned as it is.
func Name(segment string) string {
	if name, err := url.PathUnescape(segment); err == nil {
		return name
	}
	return segment
}

// percent writes each byte of a slash, a percent sign or a refused rune as %XX.
func percent(name string, refused func(rune) bool) string {
	var segment strings.Builder
	segment.Grow(len(name))
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == '/' || r == '%' || refused(r) {
			for i := range size {
				fmt.Fprintf(&segment, "%%%02X", name[i])
			}
		} else {
			segment.WriteString(name[:size])
		}
		name = name[size:]
	}
	return segment.String()
}
