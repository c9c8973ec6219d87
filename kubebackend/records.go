package kubebackend

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/httpclock"
)

var asManager = url.Values{"fieldManager": {manager}}

// Get names no resourceVersion, so the API server reads through to etcd.
func (c *conn) Get(ctx context.Context, key casbackend.Key) (casbackend.Record, error) {
	var l lease
	header, err := c.call(ctx, request{method: http.MethodGet, name: leaseName(key)}, &l)
	if err != nil && !hasStatus(err, http.StatusNotFound) {
		return casbackend.Record{}, err
	}
	now, err := httpclock.Now(header)
	return l.record(now), err
}

// Put patches, and so keeps what others have put on the Lease. An update would also make a
// Lease that is missing, whatever its version.
func (c *conn) Put(ctx context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	r := request{method: http.MethodPatch, name: leaseName(key), query: asManager, body: encode(key, w)}
	if w.Version == "" {
		r.method, r.name = http.MethodPost, ""
	}
	var written struct{ Metadata revision }
	_, err := c.call(ctx, r, &written)
	if w.Version == "" && hasStatus(err, http.StatusNotFound) {
		return "", c.missingNamespace()
	}
	return written.Metadata.version(), orConflict(err)
}

// Delete leaves a Lease that another program has made, without the record.
func (c *conn) Delete(ctx context.Context, key casbackend.Key, version string) error {
	var l lease
	name := leaseName(key)
	if _, err := c.call(ctx, request{method: http.MethodGet, name: name}, &l); err != nil {
		return orConflict(err)
	}
	r := request{method: http.MethodDelete, name: name, body: object{"preconditions": conditionOf(version)}}
	if l.Metadata.Labels[ownerLabel] != manager {
		r = request{method: http.MethodPatch, name: name, query: asManager, body: erasure(version)}
	}
	_, err := c.call(ctx, r, nil)
	return orConflict(err)
}

func orConflict(err error) error {
	otherLease := hasStatus(err, http.StatusUnprocessableEntity) && strings.Contains(err.Error(), "metadata.uid")
	if otherLease || hasStatus(err, http.StatusConflict, http.StatusNotFound) {
		return casbackend.ErrConflict
	}
	return err
}

func (c *conn) Keys(ctx context.Context, prefix casbackend.Key) iter.Seq2[casbackend.Key, error] {
	return func(yield func(casbackend.Key, error) bool) {
		query := url.Values{"labelSelector": {setLabel + "=" + setOf(prefix)}, "limit": {"500"}}
		for {
			var page struct {
				Metadata struct{ Continue string }
				Items    []lease
			}
			if _, err := c.call(ctx, request{method: http.MethodGet, query: query}, &page); err != nil {
				yield(casbackend.Key{}, err)
				return
			}
			for _, l := range page.Items {
				key := prefix
				key.Name = kit.Unescape(l.Metadata.Annotations[nameAnnotation])
				if strings.HasPrefix(key.Name, prefix.Name) && !yield(key, nil) {
					return
				}
			}
			if page.Metadata.Continue == "" {
				return
			}
			query.Set("continue", page.Metadata.Continue)
		}
	}
}

// watchRequest starts from whatever the server has cached, so it neither waits nor finds its version too old.
func watchRequest(name string) request {
	return request{method: http.MethodGet, query: url.Values{"watch": {"true"}, "resourceVersion": {"0"}, "fieldSelector": {"metadata.name=" + name}}}
}

// Watch ends when the server ends the watch, as it does after a while. casbackend then begins another.
func (c *conn) Watch(ctx context.Context, key casbackend.Key, changed func()) error {
	response, err := c.send(ctx, watchRequest(leaseName(key)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		changed()
		var event struct{ Type string }
		if err := events.Decode(&event); err != nil {
			return err
		}
		if event.Type == "ERROR" {
			return fmt.Errorf("the API server has ended the watch on %q", key.Name)
		}
	}
}
