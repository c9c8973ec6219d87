package httpfence_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/httpfence"
)

func Example() {
	guarded := httpfence.Middleware(new(fence.Guard), func(r *http.Request) string { return r.PathValue("id") })
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}/ship", guarded(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("shipping order", r.PathValue("id"))
	})))
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, token := range []anylock.Token{34, 33} {
		response, err := httpfence.Client(nil, token).Post(server.URL+"/orders/42/ship", "", nil)
		if err == nil {
			response.Body.Close()
		}
		fmt.Println("token", token, "is stale:", errors.Is(err, fence.ErrStale))
	}
	// Output:
	// shipping order 42
	// token 34 is stale: false
	// token 33 is stale: true
}

func byQuery(r *http.Request) string { return r.URL.RawQuery }

func serve(ctx context.Context, h http.Handler, resource string, tokens ...string) int {
	r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "/?"+resource, nil), httptest.NewRecorder()
	r.Header["Anylock-Token"] = tokens
	h.ServeHTTP(w, r)
	return w.Code
}

func TestStatuses(t *testing.T) {
	var ran bool
	h := httpfence.Middleware(&fence.Guard{MaxResources: 1}, byQuery)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { ran = true }))
	for _, c := range []struct {
		resource string
		tokens   []string
		want     int
	}{
		{"a", []string{"9007199254740993"}, http.StatusOK},
		{"a", []string{" 9007199254740993 "}, http.StatusOK},
		{"a", []string{"9007199254740992"}, http.StatusPreconditionFailed},
		{"a", nil, http.StatusPreconditionRequired},
		{"a", []string{"0"}, http.StatusBadRequest},
		{"a", []string{"-1"}, http.StatusBadRequest},
		{"a", []string{"1e30"}, http.StatusBadRequest},
		{"a", []string{"9223372036854775808"}, http.StatusBadRequest},
		{"a", []string{"9007199254740993", "1"}, http.StatusBadRequest},
		{"", []string{"1"}, http.StatusBadRequest},
		{"b", []string{"1"}, http.StatusServiceUnavailable},
	} {
		ran = false
		if got := serve(t.Context(), h, c.resource, c.tokens...); got != c.want || ran != (c.want == http.StatusOK) {
			t.Errorf("resource %q, tokens %q: status %d, handler ran: %t; want %d", c.resource, c.tokens, got, ran, c.want)
		}
	}
}

func TestSuccessorWaitsForStaleHandlerWhoseClientLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, resume := make(chan anylock.Token, 2), make(chan struct{})
		h := httpfence.Middleware(new(fence.Guard), byQuery)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			token, _ := httpfence.Token(r)
			started <- token
			<-resume
		}))
		ctx, leave := context.WithCancel(t.Context())
		go serve(ctx, h, "a", "1")
		<-started
		leave()
		go serve(t.Context(), h, "a", "2")
		synctest.Wait()
		if len(started) > 0 {
			t.Error("the successor's handler overlapped the stale one")
		}
		close(resume)
		if token := <-started; token != 2 {
			t.Errorf("the second handler had the token %v", token)
		}
	})
}

func TestClientPassesOnAnUnrelated412(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusPreconditionFailed)
	}))
	defer server.Close()
	response, err := httpfence.Client(server.Client(), 1).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPreconditionFailed {
		t.Errorf("got the status %d", response.StatusCode)
	}
}
