package serve

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/membackend"
)

const token = "0123456789abcdef"

type fixture struct {
	*testing.T
	server *Server
	url    string
	stop   func() error
	// rival is another client of the store.
	rival *anylock.Client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) *fixture {
	open := func() *anylock.Client {
		c, err := anylock.Open(t.Context(), "memory://"+t.Name())
		must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f := &fixture{T: t, server: New(open(), token), url: "http://" + listener.Addr().String(), rival: open()}
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- f.server.Serve(ctx, listener) }()
	f.stop = func() error { cancel(); return <-served }
	return f
}

// send gets path, or posts body to it. Headers come as names and values by turns.
func (f *fixture) send(ctx context.Context, path, body string, headers ...string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, f.url+path, strings.NewReader(body))
	must(f.T, err)
	request.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return http.DefaultClient.Do(request)
}

// expect returns an answer that has status, and mentions a text.
func (f *fixture) expect(status int, mentions, path, body string, headers ...string) (g grant) {
	f.Helper()
	response, err := f.send(f.Context(), path, body, headers...)
	must(f.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(text), mentions) {
		f.Fatalf("%s %.80s gives %s %s, %v; want %d with %q", path, body, response.Status, text, err, status, mentions)
	}
	_ = json.Unmarshal(text, &g)
	return g
}

func (f *fixture) sees(name string, claims int) {
	f.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		entries, err := f.rival.Inspect(f.Context(), name)
		if len(entries) == claims {
			return
		}
		if err != nil || time.Now().After(deadline) {
			f.Fatalf("%q has %+v, %v; want %d claims", name, entries, err, claims)
		}
	}
}

func (g grant) body() string { return `{"handle": "` + g.Handle + `"}` }

func TestOnlyItsClientExtendsALease(t *testing.T) {
	f := start(t)
	sent := time.Now()
	g := f.expect(200, `"name":"a"`, "/v1/lock", `{"name": "a", "ttl_ms": 300}`)
	next, err := f.rival.Lock(t.Context(), "a")
	must(t, err)
	if took := time.Since(sent); took < g.ValidFor.duration() || g.ValidFor > 285 || next.Token() <= g.Token {
		t.Errorf("%+v was followed after %v, by the token %v", g, took, next.Token())
	}
	f.expect(410, `"lost"`, "/v1/renew", g.body())
	f.expect(410, `"lost"`, "/v1/unlock", g.body())
	must(t, next.Renew(t.Context()))
}

func TestRenewalsStopAtTheMaximumHold(t *testing.T) {
	f := start(t)
	g := f.expect(200, "", "/v1/lock", `{"name": "a", "ttl_ms": 60000, "max_hold_ms": 30000}`)
	if renewed := f.expect(200, "", "/v1/renew", g.body()); g.ValidFor > 30000 || renewed.ValidFor > 30000 || renewed.ValidFor < 15000 {
		t.Errorf("it is valid for %d ms, and then for %d", g.ValidFor, renewed.ValidFor)
	}
}

func TestClaimOutlastsItsMaximumHold(t *testing.T) {
	f := start(t)
	g := f.expect(200, "", "/v1/lock", `{"name": "a", "ttl_ms": 600000, "max_hold_ms": 30000}`)
	end := time.Now().Add(f.expect(200, "", "/v1/renew", g.body()).ValidFor.duration())
	entries, err := f.rival.Inspect(t.Context(), "a")
	if err != nil || entries[0].Expires.Sub(end) < 20*time.Second || entries[0].Expires.Sub(end) > time.Minute {
		t.Errorf("the lease ends at %v, and the store has %+v, %v", end, entries, err)
	}
}

func TestStopEndsWaitsAndKeepsLeases(t *testing.T) {
	f := start(t)
	f.expect(200, "", "/v1/lock", `{"name": "a"}`)
	waited := make(chan struct{})
	go func() {
		defer close(waited)
		f.expect(503, `"closed"`, "/v1/lock", `{"name": "a"}`)
	}()
	f.sees("a", 2)
	must(t, f.stop())
	<-waited
	must(t, f.server.client.Close())
	f.sees("a", 1)
}

func TestBadRequestsSayWhy(t *testing.T) {
	f := start(t)
	for body, mentions := range map[string]string{
		`{}`: "name", `{"name": 1}`: "name", `name=a`: "JSON object", `{"name": "a"} {}`: "goes on", `{"name": "a", "ttl": 5}`: `\"ttl\"`,
		`{"name": "a", "ttl_ms": 0}`: "TTL", `{"name": "a", "ttl_ms": "5s"}`: "ttl_ms", `{"name": "a", "ttl_ms": 18446744073725}`: "TTL",
		`{"name": "a", "wait_ms": -1}`: "negative", `{"name": "a", "shared": true, "permits": 2}`: "conflicts",
		`{"name": "\ud800"}`: "name_base64", "{\"name\": \"\xff\"}": "name_base64", `{"name_base64": "!"}`: "name_base64",
	} {
		f.expect(400, mentions, "/v1/lock", body)
	}
	f.expect(413, "16384", "/v1/lock", strings.Repeat(" ", maxBody+1))
	f.expect(400, "cut short", "/v1/renew", `{"handle": "al1abc"}`)
	f.expect(400, "tick_ms", "/v1/once", `{"name": "a"}`)
	f.expect(400, "name or prefix", "/v1/list?title=a", "")
	f.expect(404, "openapi.json", "/lock", "{}")
	f.expect(405, "POST", "/v1/lock", "")
	f.expect(200, `"name_base64":"/w=="`, "/v1/lock", "\ufeff"+`{"name_base64": "/w=="}`+"\r\n")
	f.sees("\xff", 1)
}

func TestStrangersAndBrowsersCanDoNothing(t *testing.T) {
	f := start(t)
	for path, route := range f.server.routes() {
		body := map[string]string{http.MethodPost: `{"name": "a"}`}[route.method]
		f.expect(403, "browser", path, body, "Origin", "null")
		f.expect(403, "browser", path, body, "Sec-Fetch-Site", "same-origin")
		if path != "/healthz" {
			f.expect(401, `"denied"`, path, body, "Authorization", "Bearer "+token[1:])
			f.expect(401, `"denied"`, path, body, "Authorization", "")
		}
	}
	f.expect(204, "", "/healthz", "", "Authorization", "")
	f.sees("a", 0)
	f.expect(200, `anylock_serve_requests_total{path="/v1/lock",outcome="denied"} 4`, "/metrics", "")
}

func TestPastItsLimitsItStillRenews(t *testing.T) {
	f := start(t)
	g := f.expect(200, "", "/v1/lock", `{"name": "a"}`)
	for range maxWaits {
		f.server.waits <- struct{}{}
	}
	f.server.metrics.connections.Add(maxConnections)
	f.expect(503, "takes no more", "/v1/lock", `{"name": "a"}`)
	f.expect(200, "valid_for_ms", "/v1/renew", g.body())

	conn, err := net.Dial("tcp", strings.TrimPrefix(f.url, "http://"))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(sendTime/2)))
	if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Error("a connection past the limit stays open")
	}
}

func TestObserveListAndRevoke(t *testing.T) {
	f := start(t)
	response, err := f.send(t.Context(), "/v1/observe?name=a%2Fb", "")
	must(t, err)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	shows := func(text string) {
		t.Helper()
		if lines.Scan(); !strings.Contains(lines.Text(), text) {
			t.Fatalf("the line is %q, without %q", lines.Text(), text)
		}
	}
	shows(`{"entries":[]}`)
	g := f.expect(200, "", "/v1/lock", `{"name": "a/b", "owner": "me", "ttl_ms": 600000}`)
	shows(`"owner":"me","token":"` + g.Token.String())
	f.expect(200, `"name":"a/b"`, "/v1/list?prefix=a", "")
	f.expect(200, `{"entries":[]}`, "/v1/list?name=a", "")

	entries, err := f.rival.Inspect(t.Context(), "a/b")
	must(t, err)
	id, revoked := entries[0].ID, make(chan struct{})
	go func() {
		defer close(revoked)
		f.expect(204, "", "/v1/revoke", `{"name": "a/b", "id": "`+id+`"}`)
	}()
	for ; entries[0].ID == id; time.Sleep(time.Millisecond) {
		entries, err = f.rival.Inspect(t.Context(), "a/b")
		must(t, err)
	}
	f.expect(410, "revoked", "/v1/renew", g.body())
	f.expect(410, "revoked", "/v1/renew", `{"reclaim": true, "handle": "`+g.Handle+`"}`)
	f.expect(410, "", "/v1/unlock", g.body()) // which frees the name all the same
	<-revoked
	shows(`{"entries":[]}`)
	must(t, f.stop())
	shows(`"closed"`)
}

func TestSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	must(t, os.WriteFile(path, nil, 0o600))
	if _, err := ListenSocket(path); err == nil {
		t.Fatal("a file has been replaced")
	}
	must(t, os.Remove(path))
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	dead.SetUnlinkOnClose(false)
	must(t, dead.Close())

	listener, err := ListenSocket(path)
	must(t, err)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	if _, err := ListenSocket(path); err == nil {
		t.Error("a live server has been replaced")
	}
	must(t, listener.Close())
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("it has left %v", left)
	}
}
