// Package httpfence carries tokens over HTTP: [Client] sends one, and [Middleware]
// refuses those that are stale. Package fence has the rules for all guards.
//
// The token travels in decimal in the header Anylock-Token. A refusal has the
// status 412 and the header "Anylock-Fence: stale". A token is no credential, and
// a huge one shuts out every holder, so authenticate requests before the guard.
package httpfence

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/internal/rule"
)

const (
	tokenHeader   = "Anylock-Token"
	refusalHeader = "Anylock-Fence"
	refusal       = "stale"
)

// Middleware runs each request under g, whatever its method. resource names what
// the request is about; to use [http.Request.PathValue] there, wrap the handler and
// not the mux. A request with no token gets 428, one with a bad token or resource
// 400, a stale one 412, and one that g has no room or time for 503.
//
// Handlers for one resource run one at a time, so a successor's waits until a
// stale one has returned. Hence a handler must finish its work before it returns
// (put [http.TimeoutHandler] outside), and the server needs a ReadTimeout and a
// WriteTimeout against clients that are paused half-way.
//
// g is one process's memory. A service with replicas, or with data that outlasts
// it, passes [Token] to the guard of its database and calls [Refuse].
func Middleware(g *fence.Guard, resource func(*http.Request) string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(tokenHeader) == "" {
				http.Error(w, "the request needs the header "+tokenHeader, http.StatusPreconditionRequired)
				return
			}
			name := resource(r)
			token, err := Token(r)
			if err := cmp.Or(err, rule.Valid(name, token)); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			err = g.Do(r.Context(), name, token, func() error {
				next.ServeHTTP(w, r)
				return nil
			})
			if errors.Is(err, fence.ErrStale) {
				Refuse(w)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
	}
}

// Token returns the token that r carries. Unless there is exactly one, and it is
// positive, the error is anylock.ErrInvalid.
func Token(r *http.Request) (anylock.Token, error) {
	values := r.Header.Values(tokenHeader)
	if len(values) != 1 {
		return 0, fmt.Errorf("%w request: it has %d %s headers, and needs one", anylock.ErrInvalid, len(values), tokenHeader)
	}
	var token anylock.Token
	if token.UnmarshalText([]byte(values[0])) != nil || token == 0 {
		return 0, fmt.Errorf("%w %s %.40q: it must be a positive whole number below 2^63", anylock.ErrInvalid, tokenHeader, values[0])
	}
	return token, nil
}

// Refuse answers that the request's token is stale, which [Client] turns into
// fence.ErrStale.
func Refuse(w http.ResponseWriter) {
	w.Header().Set(refusalHeader, refusal)
	http.Error(w, fence.ErrStale.Error(), http.StatusPreconditionFailed)
}

// Client returns a copy of base that sends token with every request, and fails
// with fence.ErrStale when it is refused. It shares base's connections, so make
// one for each lease. A nil base is [http.DefaultClient].
func Client(base *http.Client, token anylock.Token) *http.Client {
	client := *cmp.Or(base, http.DefaultClient)
	next := client.Transport
	if next == nil {
		next = http.DefaultTransport
	}
	client.Transport = transport{next, token}
	return &client
}

type transport struct {
	next  http.RoundTripper
	token anylock.Token
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(tokenHeader, t.token.String())
	response, err := t.next.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusPreconditionFailed && response.Header.Get(refusalHeader) == refusal {
		_ = response.Body.Close() // it says no more than the header
		return nil, fmt.Errorf("%w %v", fence.ErrStale, t.token)
	}
	return response, err
}
