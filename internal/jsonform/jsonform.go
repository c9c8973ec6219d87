// Package jsonform has the JSON that the command prints and that anylock serve answers with.
package jsonform

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/claimid"
)

// Name is a lock's name. One that is not UTF-8 takes Base64.
type Name struct {
	Text   string `json:"name"`
	Base64 string `json:"name_base64,omitempty"`
}

// NameOf returns the form of name.
func NameOf(name string) Name {
	if utf8.ValidString(name) {
		return Name{Text: name}
	}
	return Name{name, base64.StdEncoding.EncodeToString([]byte(name))}
}

// Decode returns the name that a request means.
func (n Name) Decode() (string, error) {
	switch {
	case n.Base64 != "" && n.Text == "":
		name, err := base64.StdEncoding.DecodeString(n.Base64)
		if err != nil {
			return "", fmt.Errorf("%w name_base64: %w", anylock.ErrInvalid, err)
		}
		return string(name), nil
	case n.Base64 != "":
		return "", fmt.Errorf("%w name: give name or name_base64, not both", anylock.ErrInvalid)
	case strings.ContainsRune(n.Text, utf8.RuneError):
		// encoding/json puts this in place of whatever is not UTF-8, which would make another name.
		return "", fmt.Errorf("%w name: it is not UTF-8, or has U+FFFD; give its bytes as name_base64", anylock.ErrInvalid)
	default:
		return n.Text, nil
	}
}

// Entry is a holder or a waiter.
type Entry struct {
	Name
	ID      string        `json:"id"`
	Owner   string        `json:"owner"`
	Token   anylock.Token `json:"token"`
	Held    bool          `json:"held"`
	Revoked bool          `json:"revoked"`
	Limit   int           `json:"limit"`
	Foreign bool          `json:"foreign"`
	Since   time.Time     `json:"since,omitzero"`
	Granted time.Time     `json:"granted,omitzero"`
	Expires time.Time     `json:"expires,omitzero"`
}

// EntryOf returns the form of e.
func EntryOf(e anylock.Entry) Entry {
	return Entry{
		Name: NameOf(e.Name), ID: e.ID, Owner: e.Owner, Token: e.Token,
		Held: e.Held, Revoked: claimid.IsRevoked(e.ID), Limit: e.Limit, Foreign: e.Foreign,
		Since: e.Since.UTC(), Granted: e.Granted.UTC(), Expires: e.Expires.UTC(),
	}
}
