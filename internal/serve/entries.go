package serve

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/jsonform"
)

// maxListed bounds the memory that one answer takes.
const maxListed = 100_000

type entries struct {
	Entries []jsonform.Entry `json:"entries"`
}

func entriesOf(found []anylock.Entry) entries {
	all := entries{make([]jsonform.Entry, len(found))}
	for i, e := range found {
		all.Entries[i] = jsonform.EntryOf(e)
	}
	return all
}

func (s *Server) list(w http.ResponseWriter, r *http.Request) error {
	key, text, err := query(r, "name", "prefix")
	if err != nil {
		return err
	}
	var found []anylock.Entry
	err = s.wait(r.Context(), func(ctx context.Context) (err error) {
		if key == "name" {
			found, err = s.client.Inspect(ctx, text)
		} else {
			found, err = s.listPrefix(ctx, text)
		}
		return err
	})
	if err == nil {
		writeJSON(w, http.StatusOK, entriesOf(found))
	}
	return err
}

func (s *Server) listPrefix(ctx context.Context, prefix string) (found []anylock.Entry, _ error) {
	for e, err := range s.client.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if len(found) == maxListed {
			return nil, fmt.Errorf("%w prefix: it has more than %d holders and waiters; give a longer one", anylock.ErrInvalid, maxListed)
		}
		found = append(found, e)
	}
	return found, nil
}

// observe writes a line for each change. Once it has begun, an error is a line too.
func (s *Server) observe(w http.ResponseWriter, r *http.Request) error {
	_, name, err := query(r, "name")
	if err != nil {
		return err
	}
	conn, begun := http.NewResponseController(w), false
	writeLine := func(value any) error {
		begun = true
		w.Header().Set("Content-Type", "application/x-ndjson")
		_ = conn.SetWriteDeadline(time.Now().Add(sendTime))
		_, err := w.Write(jsonLine(value))
		return errors.Join(err, conn.Flush())
	}
	err = s.wait(r.Context(), func(ctx context.Context) error {
		for holders, err := range s.client.Observe(ctx, name) {
			if err == nil {
				err = writeLine(entriesOf(holders))
			} else if errors.Is(err, anylock.ErrUnavailable) {
				_, failure := Describe(err)
				err = writeLine(failure)
			}
			if err != nil {
				return err
			}
		}
		return ctx.Err()
	})
	if !begun {
		return err
	}
	_, failure := Describe(err)
	_ = writeLine(failure) // the client may have gone
	return nil
}

type revokeRequest struct {
	jsonform.Name
	ID string `json:"id"`
}

func (s *Server) revoke(ctx context.Context, r revokeRequest) (*struct{}, error) {
	name, err := r.Decode()
	if err != nil {
		return nil, err
	}
	return nil, s.wait(ctx, func(ctx context.Context) error { return s.client.Revoke(ctx, name, r.ID) })
}
