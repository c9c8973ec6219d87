package serve

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/anylock/anylock"
)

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
