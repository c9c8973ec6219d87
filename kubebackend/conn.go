package kubebackend

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/sockets"
)

// conn is the Leases of one namespace. It uses client-go for the login and the transport. The
// typed client would hide the Date of an answer, and send a write again.
type conn struct {
	client       *http.Client
	closeSockets func()
	server       *url.URL
	namespace    string
}

// connect changes config, and sends nothing.
func connect(config *rest.Config, namespace string) (*conn, error) {
	c := &conn{namespace: namespace}
	config.Dial, c.closeSockets = sockets.Group(config.Dial)
	config.Timeout = 0 // it would end watches
	if config.UserAgent == "" {
		config.UserAgent = manager
	}
	// client-go keeps for ever a transport that has no Proxy, and a goroutine for a certificate's file.
	if config.Proxy == nil {
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	err := rest.LoadTLSFiles(config)
	if err == nil {
		c.server, _, err = rest.DefaultServerURL(config.Host, "", schema.GroupVersion{}, rest.IsConfigTransportTLS(*config))
	}
	if err == nil {
		c.client, err = rest.HTTPClientFor(config)
	}
	if err != nil {
		return nil, fmt.Errorf("%w Kubernetes login: %w", backend.ErrInvalid, err)
	}
	return c, nil
}

func (c *conn) Close() { c.closeSockets() }

// request is for one Lease or, with no name, for all.
type request struct {
	method, name string
	query        url.Values
	body         any
}

// statusError is an answer that reports a failure.
type statusError struct {
	Code    int
	Message string
	Details struct{ Kind string }

	header http.Header
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the API server answers %d: %s", e.Code, e.Message)
}

func hasStatus(err error, codes ...int) bool {
	failure, ok := errors.AsType[*statusError](err)
	return ok && slices.Contains(codes, failure.Code)
}

// call decodes the answer into reply. It returns the answer's header, even with a statusError.
func (c *conn) call(ctx context.Context, r request, reply any) (http.Header, error) {
	response, err := c.send(ctx, r)
	if failure, ok := errors.AsType[*statusError](err); ok {
		return failure.header, err
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && reply != nil {
		err = json.Unmarshal(body, reply)
	}
	return response.Header, err
}

// send returns an answer that reports success. It repeats only a request that the server has turned away.
func (c *conn) send(ctx context.Context, r request) (*http.Response, error) {
	address := c.server.JoinPath("apis/coordination.k8s.io/v1/namespaces", c.namespace, "leases", r.name)
	address.RawQuery = r.query.Encode()
	for wasReady := false; ; {
		response, err := c.sendOnce(ctx, r.method, address, r.body)
		failure, ok := errors.AsType[*statusError](err)
		switch {
		case !ok:
			return response, err
		case failure.Code == http.StatusTooManyRequests:
			seconds, _ := strconv.Atoi(failure.header.Get("Retry-After"))
			if !kit.Sleep(ctx, time.Duration(max(seconds, 1))*time.Second) {
				return nil, err
			}
		case failure.Code == http.StatusUnauthorized:
			// A new connection reads the token and the certificate again.
			return nil, fmt.Errorf("%w, so %w", err, casbackend.ErrDisconnected)
		case failure.Code == http.StatusForbidden && wasReady:
			return nil, fmt.Errorf("%w: %w", backend.ErrDenied, err)
		case failure.Code == http.StatusForbidden:
			// A server that has just started forbids everything until it has loaded its roles.
			if wasReady = c.ready(ctx); !wasReady {
				return nil, err
			}
		case hasStatus(err, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity):
			return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
		default:
			return nil, err
		}
	}
}

func (c *conn) sendOnce(ctx context.Context, method string, address *url.URL, body any) (_ *http.Response, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.do(request)
	if err != nil && kit.IsCertificateError(err) {
		return nil, fmt.Errorf("%w, so %w", err, casbackend.ErrDisconnected)
	}
	// client-go keeps only the text of this.
	if err != nil && strings.Contains(err.Error(), "getting credentials: exec: executable") && strings.Contains(err.Error(), "not found") {
		return nil, fmt.Errorf("%w kubeconfig: %w", backend.ErrInvalid, err)
	}
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	failure := &statusError{Message: http.StatusText(response.StatusCode), header: response.Header}
	_ = json.NewDecoder(response.Body).Decode(failure) // a proxy or a busy server answers in plain text
	failure.Code = response.StatusCode
	if failure.Code == http.StatusNotFound && failure.Details.Kind != "leases" && failure.Details.Kind != "namespaces" {
		return nil, errors.New("something other than the API server's Leases answers 404") // it says nothing of a Lease
	}
	return nil, failure
}

// do returns when the request's context ends. The client would wait for a kubeconfig's
// plugin, which may be waiting for a person to log in.
func (c *conn) do(request *http.Request) (*http.Response, error) {
	type outcome struct {
		response *http.Response
		err      error
	}
	ctx, done := request.Context(), make(chan outcome)
	go func() {
		response, err := c.client.Do(request)
		select {
		case done <- outcome{response, err}:
		case <-ctx.Done():
			if err == nil {
				_ = response.Body.Close()
			}
		}
	}()
	select {
	case o := <-done:
		return o.response, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *conn) ready(ctx context.Context) bool {
	response, err := c.sendOnce(ctx, http.MethodGet, c.server.JoinPath("readyz"), nil)
	return err == nil && response.Body.Close() == nil
}
