package connstring

import (
	"errors"
	"regexp"
	"strings"
)

// arrow matches a "->" that has a space beside it or a URL after it. One in a URL's password has neither.
var arrow = regexp.MustCompile(`\s->|->(?:\s|$|["']?(?i:jdbc:)?[A-Za-z][A-Za-z0-9+.-]*://)`)

// Stores returns the connection string of each store in text: two for OLD -> NEW, and otherwise one.
func Stores(text string) ([]string, error) {
	whole, err := unwrap(text)
	if err != nil {
		return nil, err
	}

	var stores []string
	start := 0
	for _, match := range arrow.FindAllStringIndex(whole, -1) {
		at := match[0] + strings.Index(whole[match[0]:], "->")
		if before := whole[start:at]; !endsInsideQuotes(before) {
			stores = append(stores, before)
			start = at + len("->")
		}
	}
	switch last := whole[start:]; {
	case len(stores) == 0:
		return []string{text}, nil
	case len(stores) > 1 || strings.TrimSpace(stores[0]) == "" || strings.TrimSpace(last) == "":
		return nil, errors.New("a move joins exactly two stores, as in OLD -> NEW")
	default:
		return append(stores, last), nil
	}
}

// endsInsideQuotes reports whether text is a keyword string that stops within a value, as in password='a.
func endsInsideQuotes(text string) bool {
	text = strings.TrimSpace(text)
	if _, named := cutName(text); named {
		return false
	}
	_, whole := splitKeywords(text)
	_, wholeOnceClosed := splitKeywords(text + " '")
	return !whole && wholeOnceClosed
}
