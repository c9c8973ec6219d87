package serve

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock"
)

// post makes a route of a call. A nil answer is 204.
func post[Request, Answer any](call func(context.Context, Request) (*Answer, error)) route {
	return route{http.MethodPost, func(w http.ResponseWriter, r *http.Request) error {
		var request Request
		if err := readJSON(w, r, &request); err != nil {
			return err
		}
		answer, err := call(r.Context(), request)
		if err == nil && answer == nil {
			w.WriteHeader(http.StatusNoContent)
		} else if err == nil {
			writeJSON(w, http.StatusOK, answer)
		}
		return err
	}}
}

// readJSON reads the body to its end. Only then does net/http notice a client that hangs up.
func readJSON(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return withStatus{http.StatusRequestEntityTooLarge, fmt.Errorf("%w body: it has more than %d bytes", anylock.ErrInvalid, maxBody)}
	}
	if err != nil {
		return fmt.Errorf("%w body: %w", anylock.ErrInvalid, err)
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})

	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		field := mistyped.Field[strings.LastIndex(mistyped.Field, ".")+1:]
		wanted := cmp.Or(map[reflect.Kind]string{reflect.String: "a string", reflect.Bool: "true or false"}[mistyped.Type.Kind()], "a whole number")
		return fmt.Errorf("%w %s: it takes %s, and not this %s", anylock.ErrInvalid, field, wanted, mistyped.Value)
	}
	if err != nil {
		return fmt.Errorf("%w body: it must be one JSON object, with the fields that /openapi.json gives: %w", anylock.ErrInvalid, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w body: it goes on after its JSON object", anylock.ErrInvalid)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	writeBody(w, status, "application/json", jsonLine(value))
}

func jsonLine(value any) []byte {
	line, _ := json.Marshal(value) // no answer has a type that can fail
	return append(line, '\n')
}

func writeBody(w http.ResponseWriter, status int, contentType string, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTime))
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone
}

// Failure is an error as a client gets it.
type Failure struct {
	Kind    string `json:"error"`
	Message string `json:"message"`
}

// withStatus is an error of HTTP's own, with its usual status in place of its kind's.
type withStatus struct {
	status int
	error
}

func (e withStatus) Unwrap() error { return e.error }

// kinds has ErrInvalid first, since a handle of another store is ErrLost too.
var kinds = []struct {
	err    error
	name   string
	status int
}{
	{anylock.ErrInvalid, "invalid", http.StatusBadRequest},
	{anylock.ErrDenied, "denied", http.StatusForbidden},
	{anylock.ErrLost, "lost", http.StatusGone},
	{anylock.ErrClosed, "closed", http.StatusServiceUnavailable},
	{anylock.ErrUnavailable, "unavailable", http.StatusServiceUnavailable},
	{anylock.ErrBusy, "busy", http.StatusConflict},
}

// Describe returns the status and the body that stand for err.
func Describe(err error) (status int, _ Failure) {
	status, kind := http.StatusServiceUnavailable, "unavailable" // as when the client has hung up
	for _, k := range kinds {
		if errors.Is(err, k.err) {
			status, kind = k.status, k.name
			break
		}
	}
	if own, ok := errors.AsType[withStatus](err); ok {
		status = own.status
	}
	return status, Failure{kind, strings.TrimPrefix(err.Error(), "anylock: ")}
}
