package kit

import (
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"
)

// Escape turns a name into one segment of a path. It writes as %XX each byte of a
// slash, a percent sign, or a rune that the store refuses. A byte that is not UTF-8
// counts as U+FFFD. refused may be nil.
//
// Distinct names give distinct segments. A name with nothing to escape stays as it
// is, so that other lock libraries can meet it.
func Escape(name string, refused func(rune) bool) string {
	var segment strings.Builder
	segment.Grow(len(name))
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == '/' || r == '%' || refused != nil && refused(r) {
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

// Unescape undoes Escape. Another library's segment may have a stray %, and is
// then returned as it is.
func Unescape(segment string) string {
	if name, err := url.PathUnescape(segment); err == nil {
		return name
	}
	return segment
}
