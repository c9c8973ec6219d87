package cli

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// duration is a flag that holds a duration as people type it. A bare number is seconds.
type duration struct{ time.Duration }

var bareNumber = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$`)

// splitNumber matches digits with only space between, which joined would be another number.
var splitNumber = regexp.MustCompile(`[\d.]\s+[\d.]`)

func (*duration) Type() string { return "DURATION" }

func (d *duration) String() string {
	if d.Duration == 0 {
		return ""
	}
	return d.Duration.String()
}

func (d *duration) Set(text string) (err error) {
	text = strings.Trim(text, " \t\r\n\"'")
	if splitNumber.MatchString(text) {
		return errDuration
	}
	text = strings.Join(strings.Fields(text), "")
	if strings.HasSuffix(text, "M") {
		return errors.New("a capital M could mean minutes or months: write m for minutes")
	}
	text = strings.ToLower(text)

	if bareNumber.MatchString(text) {
		seconds, _ := strconv.ParseFloat(text, 64) // one that is too great fails below
		text = strconv.FormatFloat(seconds, 'f', 9, 64) + "s"
	} else if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil {
		text = strconv.FormatUint(24*days, 10) + "h"
	}
	if d.Duration, err = time.ParseDuration(text); err != nil {
		return errDuration
	}
	return nil
}

var errDuration = errors.New("write seconds, or a number and a unit (ms, s, m, h or d), such as 30, 0.5 or 24h; the most is 292 years")

// instant is a flag that holds a time.
type instant struct{ time.Time }

func (*instant) Type() string   { return "TIME" }
func (*instant) String() string { return "" }

func (t *instant) Set(text string) error {
	text = strings.ToUpper(strings.TrimSpace(text))
	// Fewer digits are more likely a date with no dashes than a day in 1970.
	if seconds, err := strconv.ParseInt(strings.TrimPrefix(text, "@"), 10, 64); err == nil && seconds >= 1e8 {
		t.Time = time.Unix(seconds, 0)
		return nil
	}
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if parsed, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			t.Time = parsed
			return nil
		}
	}
	return errors.New("write a time such as 2026-03-29T02:00:00Z, a local 2026-03-29 02:00, or Unix seconds")
}

// number is a flag that holds a decimal number. pflag's own reads 010 as eight.
type number int

func (*number) Type() string     { return "N" }
func (n *number) String() string { return strconv.Itoa(int(*n)) }

func (n *number) Set(text string) error {
	parsed, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return errors.New("write a whole number")
	}
	*n = number(parsed)
	return nil
}
