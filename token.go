package anylock

import (
	"fmt"
	"strconv"
	"strings"
)

// Token is a fencing token: epoch<<56 | the store's number. It is positive. In
// JSON it is a decimal string, since many readers round numbers above 2^53.
type Token int64

const (
	numberBits = 56
	maxEpoch   = 127
)

func newToken(epoch, number int64) Token { return Token(epoch<<numberBits | number) }

func (t Token) number() int64 { return int64(t) & (1<<numberBits - 1) }

// String returns the token in decimal.
func (t Token) String() string { return strconv.FormatInt(int64(t), 10) }

// MarshalText returns the token in decimal.
func (t Token) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a token in decimal.
func (t *Token) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil || n < 0 {
		return fmt.Errorf("%w token %q: it must be a whole number below 2^63", ErrInvalid, text)
	}
	*t = Token(n)
	return nil
}
