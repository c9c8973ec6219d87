package serve

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/anylock/anylock"
)

// lockName is a name in JSON. One that is not UTF-8 takes Base64.
type lockName struct {
	Name   string `json:"name"`
	Base64 string `json:"name_base64,omitempty"`
}

func nameOf(name string) lockName {
	if utf8.ValidString(name) {
		return lockName{Name: name}
	}
	return lockName{name, base64.StdEncoding.EncodeToString([]byte(name))}
}

func (n lockName) text() (string, error) {
	switch {
	case n.Base64 != "" && n.Name == "":
		name, err := base64.StdEncoding.DecodeString(n.Base64)
		if err != nil {
			return "", fmt.Errorf("%w name_base64: %w", anylock.ErrInvalid, err)
		}
		return string(name), nil
	case n.Base64 != "":
		return "", fmt.Errorf("%w name: give name or name_base64, not both", anylock.ErrInvalid)
	case strings.ContainsRune(n.Name, utf8.RuneError):
		// encoding/json puts this in place of whatever is not UTF-8, which would make another name.
		return "", fmt.Errorf("%w name: it is not UTF-8, or has U+FFFD; give its bytes as name_base64", anylock.ErrInvalid)
	default:
		return n.Name, nil
	}
}

// query returns the one parameter of a request, which is among known. Without one, key is empty.
func query(r *http.Request, known ...string) (key, value string, _ error) {
	params, err := url.ParseQuery(r.URL.RawQuery)
	if err == nil && len(params) == 0 {
		return "", "", nil
	}
	for _, key := range known {
		if err == nil && len(params) == 1 && len(params[key]) == 1 {
			return key, params.Get(key), nil
		}
	}
	return "", "", fmt.Errorf("%w query: it takes one parameter, which is %s, with its value escaped", anylock.ErrInvalid, strings.Join(known, " or "))
}
