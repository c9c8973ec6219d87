package kubebackend

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/httpclock"
)

// probe is the name of a Lease that is never stored.
const probe = "probe" + hashedSuffix

func (c *conn) tryGet(ctx context.Context) error {
	return c.try(ctx, request{method: http.MethodGet, name: probe})
}

// prove finds an old server, a missing namespace or a missing privilege now, and not when a lock depends on it.
func (c *conn) prove(ctx context.Context) error {
	if err := c.tryGet(ctx); err != nil { // this makes the connection that the rest share
		return err
	}
	if err := c.checkVersion(ctx); err != nil {
		return err
	}
	dryRun := url.Values{"dryRun": {"All"}}
	requests := []request{
		{method: http.MethodPost, query: dryRun, body: map[string]any{"metadata": map[string]any{"name": probe}}},
		{method: http.MethodPatch, name: probe, query: dryRun, body: struct{}{}},
		{method: http.MethodDelete, name: probe, query: dryRun},
		{method: http.MethodGet, query: url.Values{"fieldSelector": {"metadata.name=" + probe}}},
		watchRequest(probe),
	}
	return kit.Each(len(requests), func(i int) error { return c.try(ctx, requests[i]) })
}

// oldestServer is the first that moves the time in managedFields at each write. On an older
// one, a holder that renews would look dead, and another would take its lock.
var oldestServer = version.MustParseGeneric("1.25")

func (c *conn) checkVersion(ctx context.Context) error {
	response, err := c.sendOnce(ctx, http.MethodGet, c.server.JoinPath("version"), nil)
	if hasStatus(err, http.StatusForbidden) {
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var server struct{ GitVersion string }
	if err := json.NewDecoder(response.Body).Decode(&server); err != nil {
		return fmt.Errorf("the API server's version: %w", err)
	}
	if v, err := version.ParseGeneric(server.GitVersion); err != nil || v.LessThan(oldestServer) {
		return fmt.Errorf("%w store: it is Kubernetes %q, and locks are safe only on %v or later", backend.ErrInvalid, server.GitVersion, oldestServer)
	}
	return nil
}

func (c *conn) try(ctx context.Context, r request) error {
	response, err := c.send(ctx, r)
	switch {
	case err == nil:
		return response.Body.Close()
	case hasStatus(err, http.StatusNotFound) && r.method == http.MethodPost:
		return c.missingNamespace()
	case hasStatus(err, http.StatusNotFound):
		return nil
	default:
		return err
	}
}

func (c *conn) missingNamespace() error {
	return fmt.Errorf("%w Kubernetes namespace %q: it does not exist; make it with: kubectl create namespace %[2]s", backend.ErrInvalid, c.namespace)
}

// Check compares clocks. This machine's does not matter, but it is the only other one to hand.
func (c *conn) Check(ctx context.Context) ([]backend.Warning, error) {
	if err := c.prove(ctx); err != nil {
		return nil, err
	}
	header, err := c.call(ctx, request{method: http.MethodGet, name: probe}, nil)
	if !hasStatus(err, http.StatusNotFound) && err != nil {
		return nil, err
	}
	now, err := httpclock.Now(header)
	if off := time.Since(now).Abs(); err == nil && off > httpclock.MaxAgeLag {
		return []backend.Warning{{
			Problem: fmt.Sprintf("the API server's clock is %v off this machine's; if it is put forward, or differs from another API server's, locks end early", off.Round(time.Second)),
			Fix:     "keep the control plane's clocks in step with NTP",
		}}, nil
	}
	return nil, err
}
