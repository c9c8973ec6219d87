package connstring

import (
	"regexp"
	"strings"
	"time"
)

var (
	bareNumber  = regexp.MustCompile(`^\d*\.?\d+$`)
	leadingDays = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(\d.*)?$`)
)

// Duration reads a parameter as [time.ParseDuration] does, in any letter case. A bare
// number is seconds, and d is 24 hours.
func Duration(text string) (time.Duration, error) {
	text = strings.ToLower(text)
	if bareNumber.MatchString(text) {
		return time.ParseDuration(text + "s")
	}
	if parts := leadingDays.FindStringSubmatch(text); parts != nil {
		// The terms of a duration add up, and the parser then checks the sum.
		return time.ParseDuration(strings.Repeat(parts[1]+"h", 24) + parts[2])
	}
	return time.ParseDuration(text)
}
