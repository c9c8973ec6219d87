package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A URL that was typed in the wrong place comes back in a usage error.
var (
	userinfo      = regexp.MustCompile(`(://[^/@:]*:).*@`)
	dsnUserinfo   = regexp.MustCompile(`(:)[^ ]*@((?:tcp|unix)?[(/])`)
	passwordParam = regexp.MustCompile(`(?i)(password=)[^&"]*`)
)

var suggestion = regexp.MustCompile(` Did you mean this\? (\w+).*`)

// usageMessage puts cobra's error on one line, free of passwords.
func usageMessage(err error) string {
	line := strings.Join(strings.Fields(err.Error()), " ")
	line = suggestion.ReplaceAllString(line, "; did you mean $1?")
	return hidePasswords(line)
}

func hidePasswords(line string) string {
	line = dsnUserinfo.ReplaceAllString(line, "${1}***@${2}")
	return passwordParam.ReplaceAllString(userinfo.ReplaceAllString(line, "${1}***@"), "${1}***")
}

// say prints one line on stderr, free of control characters.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "anylock:", escapeControls(fmt.Sprintf(format, args...)))
}

// escapeControls writes each rune that a terminal could act on as \uXXXX, which
// is also valid inside a JSON string.
func escapeControls(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// word shows a user's text as one word: as it is if that is safe, else quoted.
func word(s string) string {
	if s != "" && s != "-" && utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || r == '"' || !strconv.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}

func modeOf(e anylock.Entry) string {
	switch {
	case e.Foreign:
		return "foreign"
	case e.Limit == backend.Shared:
		return "shared"
	case e.Limit == backend.Exclusive:
		return "exclusive"
	default:
		return fmt.Sprintf("permits=%d", e.Limit)
	}
}

// ageFrom returns when a holder was granted, or a waiter arrived.
func ageFrom(e anylock.Entry) time.Time {
	if e.Held {
		return e.Granted
	}
	return e.Since
}

// printJSON prints v on one line that is safe for a terminal.
func printJSON(out io.Writer, v any) error {
	text, err := json.Marshal(v)
	if err == nil {
		_, err = fmt.Fprintln(out, escapeControls(string(text)))
	}
	return err
}

// span shows the time from one moment to another, or a dash if either is unknown.
func span(from, to time.Time) string {
	if from.IsZero() || to.IsZero() {
		return "-"
	}
	d := max(to.Sub(from), 0)
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
