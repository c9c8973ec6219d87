// Package serve is the HTTP API of anylock serve, which openapi.json describes.
//
// It keeps nothing about a lease. The client has the handle, renews with it, and ends the
// lease by its own clock. So a server can be restarted, or another take its place.
package serve

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lending"
)

// The limits, which docs/serve.md states.
const (
	maxBody = 16 << 10
	// maxWaits leaves connections for renewals.
	maxWaits       = 8_000
	maxConnections = 10_000
	// sendTime is how long a client may take to send a request, or to take a part of an answer.
	sendTime = 10 * time.Second
	idleTime = 5 * time.Minute
	// drainTime outlasts any call that does not wait for others.
	drainTime = 6 * time.Second
)

//go:embed openapi.json
var openAPI []byte

// Server answers for one client.
type Server struct {
	client *anylock.Client
	lender lending.Lender
	token  string // empty if none is needed

	waits    chan struct{} // has one for each request that may take long
	stopping context.Context
	metrics  metrics
}

// New takes over a client that has not been used. Requests must bear token, unless that is empty.
func New(client *anylock.Client, token string) *Server {
	return &Server{client: client, lender: lending.From(client), token: token, waits: make(chan struct{}, maxWaits)}
}

// Serve returns after ctx has ended, or the listener has failed. It ends the waits, and lets the other
// requests finish. Leases are left as they are.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	s.stopping = ctx
	server := &http.Server{
		Handler: s.guard(s.routes()), ConnState: s.countConnection,
		ReadHeaderTimeout: sendTime, IdleTimeout: idleTime, MaxHeaderBytes: maxBody,
		ErrorLog: log.New(io.Discard, "", 0), // it would have a line for each probe of a TLS port
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	_ = server.Shutdown(drain) // what is left then is a client that neither sends nor reads
	return server.Close()
}

func (s *Server) routes() map[string]route {
	return map[string]route{
		"/v1/lock":    post(s.lock),
		"/v1/once":    post(s.once),
		"/v1/resume":  post(s.resume),
		"/v1/renew":   post(s.renew),
		"/v1/detach":  post(s.detach),
		"/v1/unlock":  post(s.unlock),
		"/v1/revoke":  post(s.revoke),
		"/v1/list":    {http.MethodGet, s.list},
		"/v1/observe": {http.MethodGet, s.observe},
		"/healthz":    {http.MethodGet, s.health},
		"/metrics":    {http.MethodGet, s.writeMetrics},
		"/openapi.json": {http.MethodGet, func(w http.ResponseWriter, _ *http.Request) error {
			writeBody(w, http.StatusOK, "application/json", openAPI)
			return nil
		}},
	}
}

// A route's handler returns an error only if it has written nothing.
type route struct {
	method string
	handle func(http.ResponseWriter, *http.Request) error
}

// guard turns away what no route should see, and answers for the errors of the rest.
func (s *Server) guard(routes map[string]route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		path := r.URL.Path
		route, known := routes[path]
		if !known {
			path = "other"
		}
		if r.ContentLength != 0 { // readJSON lifts this
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(sendTime))
		}
		admitted := s.admits(r)
		if !admitted {
			w.Header().Set("Connection", "close") // so that strangers cannot use up the connections
		}
		var err error
		switch {
		case r.Header.Get("Origin") != "" || r.Header.Get("Sec-Fetch-Site") != "":
			err = fmt.Errorf("%w: a browser may not call this server", anylock.ErrDenied)
		case path != "/healthz" && !admitted:
			w.Header().Set("WWW-Authenticate", "Bearer")
			err = withStatus{http.StatusUnauthorized, fmt.Errorf("%w: send the server's token, as Authorization: Bearer TOKEN", anylock.ErrDenied)}
		case !known:
			err = withStatus{http.StatusNotFound, fmt.Errorf("%w path: /openapi.json lists those that there are", anylock.ErrInvalid)}
		case r.Method != route.method:
			w.Header().Set("Allow", route.method)
			err = withStatus{http.StatusMethodNotAllowed, fmt.Errorf("%w method: %s takes %s", anylock.ErrInvalid, path, route.method)}
		default:
			err = route.handle(w, r)
		}
		outcome := "ok"
		if err != nil {
			status, body := Describe(err)
			writeJSON(w, status, body)
			outcome = body.Kind
		}
		s.metrics.count(path, outcome)
	}
}

func (s *Server) admits(r *http.Request) bool {
	if s.token == "" {
		return true
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(s.token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// countConnection closes a connection that is one too many.
func (s *Server) countConnection(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if s.metrics.connections.Add(1) > maxConnections {
			go conn.Close() // under TLS that may block
		}
	case http.StateClosed:
		s.metrics.connections.Add(-1)
	}
}

var errStopping = fmt.Errorf("%w: the server is stopping; ask again", anylock.ErrClosed)

// wait runs a call that may take long. Its context also ends when the server stops.
func (s *Server) wait(ctx context.Context, call func(context.Context) error) error {
	select {
	case s.waits <- struct{}{}:
		defer func() { <-s.waits }()
	default:
		return fmt.Errorf("%w: the server has %d requests that wait, and takes no more", anylock.ErrUnavailable, maxWaits)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	err := call(ctx)
	if errors.Is(err, context.Canceled) && s.stopping.Err() != nil {
		return errStopping
	}
	return err
}
