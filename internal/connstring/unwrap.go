package connstring

import (
	"errors"
	"regexp"
	"strings"
)

var (
	// assignment matches the start of a line of an env, properties or YAML file.
	assignment = regexp.MustCompile(`^(?:export\s+|-\s+)?([A-Za-z_][\w.-]*)(?:\s*=|:\s)\s*`)
	// variableName matches a name that cannot be the first keyword of a connection string.
	variableName = regexp.MustCompile(`^[A-Z0-9]*_[A-Z0-9_]*$|(?i:url|uri|dsn)$`)
	urlStart     = regexp.MustCompile(`^["']?(?i:jdbc:|[a-z][a-z0-9+.-]*://)`)
	// nextVariable matches a second assignment that follows a URL or a DSN.
	nextVariable = regexp.MustCompile(`(?:^|->)\s*["']?(?:[\w+.:-]+:/|\S*\)/)\S*\s+(?:export\s+)?\w+=`)
	// shellTail matches what a shell would not count as part of the value.
	shellTail = regexp.MustCompile(`[;\\]$|\s(?:&&?|\|\|?)(?:\s|$)`)
	// commented matches a URL, and the comment after it.
	commented = regexp.MustCompile(`^([A-Za-z][\w+.:-]*://\S*)\s+#.*$`)
	// quoted matches a value in quotes, and any comment after it.
	quoted = regexp.MustCompile(`^(?:"([^"]*)"|'([^']*)')(?:\s+#.*)?$`)
)

// unwrap removes what a file of settings has around a value: its name, quotes and space.
func unwrap(text string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	if value, ok := cutName(text); ok {
		value = commented.ReplaceAllString(value, "$1")
		if strings.Contains(value, "\n") || nextVariable.MatchString(value) {
			return "", errors.New("it has several settings; give only the one with the store's URL")
		}
		if shellTail.MatchString(value) {
			return "", errors.New("it ends in a part of a shell's line; give only the store's URL")
		}
		text = value
	}
	if parts := quoted.FindStringSubmatch(text); parts != nil {
		text = strings.TrimSpace(parts[1] + parts[2])
	}
	return text, nil
}

// cutName returns the value of NAME=value.
func cutName(text string) (value string, ok bool) {
	parts := assignment.FindStringSubmatch(text)
	if parts == nil || IsPassword(strings.ToLower(parts[1])) {
		return "", false
	}
	value = text[len(parts[0]):]
	return value, variableName.MatchString(parts[1]) || urlStart.MatchString(value)
}
