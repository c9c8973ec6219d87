package serve

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain makes the default run short and the same each time. To search, give -rapid.seed=0.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	m.Run()
}

type object = map[string]any

// walk follows keys from the description's root, and any $ref on the way.
func walk(keys ...string) (at object) {
	_ = json.Unmarshal(openAPI, &at)
	for i, key := range keys {
		at, _ = at[key].(object)
		if ref, ok := at["$ref"].(string); ok {
			return walk(append(strings.Split(ref, "/")[1:], keys[i+1:]...)...)
		}
	}
	return at
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// valueFor mostly keeps to a schema, with a liking for its bounds.
func valueFor(t *rapid.T, schema object, likely []any) any {
	anything := []any{nil, true, "", "\x00", strings.Repeat("é", 600), -1, 0.5, 1e30, int64(1<<63 - 1), []any{}, object{}}
	switch dice := rapid.IntRange(0, 19).Draw(t, "dice"); {
	case dice == 19:
		return rapid.SampledFrom(anything).Draw(t, "stray")
	case schema["type"] == "boolean":
		return dice%2 == 1
	case schema["type"] == "integer":
		return rapid.SampledFrom([]any{schema["minimum"], schema["maximum"], 50, time.Now().Add(-time.Hour).UnixMilli()}).Draw(t, "number")
	case dice < 15:
		return rapid.SampledFrom(likely).Draw(t, "likely")
	default:
		return rapid.String().Draw(t, "text")
	}
}

func TestRequestsFromTheDescriptionGetAnswersFromIt(t *testing.T) {
	f := start(t)
	paths := sortedKeys(walk("paths"))
	if routes := sortedKeys(f.server.routes()); !slices.Equal(paths, routes) {
		t.Fatalf("the description has %q, and the server %q", paths, routes)
	}
	succeeded := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		name := fmt.Sprint(time.Now().UnixNano())
		likely := map[string][]any{"handle": {f.expect(200, "", "/v1/lock", `{"name": "`+name+`", "ttl_ms": 5000}`).Handle}}
		for _, path := range rapid.Permutation(paths).Draw(t, "order") {
			method := strings.ToLower(f.server.routes()[path].method)
			body, query := object{}, url.Values{}
			properties := walk("paths", path, method, "requestBody", "content", "application/json", "schema", "properties")
			for _, field := range sortedKeys(properties) {
				if field == "handle" || field == "name" || field == "tick_ms" || rapid.IntRange(0, 3).Draw(t, "given") == 3 {
					body[field] = valueFor(t, properties[field].(object), append(likely[field], name+path))
				}
			}
			if parameters, ok := walk("paths", path, method)["parameters"].([]any); ok {
				p := rapid.SampledFrom(parameters).Draw(t, "parameter").(object)
				query.Set(p["name"].(string), fmt.Sprint(valueFor(t, p["schema"].(object), []any{name})))
			}
			text, _ := json.Marshal(body)
			if method == "get" {
				text = nil
			}
			status, answer := f.try(path+"?"+query.Encode(), string(text))
			if status == 0 {
				continue // it waits
			}
			described := []string{"paths", path, method, "responses", fmt.Sprint(status)}
			if walk(described...) == nil || strings.Contains(fmt.Sprint(answer), "unknown field") {
				t.Fatalf("%s %s gives %d %v", path, text, status, answer)
			}
			if fields := walk(append(described, "content", "application/json", "schema", "properties")...); fields != nil {
				if slices.ContainsFunc(sortedKeys(answer), func(field string) bool { return fields[field] == nil }) {
					t.Fatalf("%s answers %v, and the description has %q", path, answer, sortedKeys(fields))
				}
			}
			succeeded[path] = succeeded[path] || status < http.StatusMultipleChoices
		}
	})
	for _, path := range paths {
		if !succeeded[path] && path != "/v1/revoke" { // no ID can be guessed
			t.Errorf("no request for %s was good", path)
		}
	}
}

// try returns the first JSON of an answer, or no status if that does not come soon.
func (f *fixture) try(path, body string) (status int, answer object) {
	ctx, cancel := context.WithTimeout(f.Context(), 200*time.Millisecond)
	defer cancel()
	response, err := f.send(ctx, path, body)
	if ctx.Err() != nil {
		return 0, nil
	}
	must(f.T, err) // as after a panic
	defer response.Body.Close()
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer)
	return response.StatusCode, answer
}
