//go:build unix

package dirbackend

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/anylock/anylock/backend"
)

// A file has a line for each claim. Only the first three fields are read for
// every line, since decoding a long queue at each call is too slow.
const layout = "%s %d %d %d %d %q %q\n" // ID, expiry, limit, number, arrival, name, owner

type claim struct {
	id, line string
	limit    int
}

func format(e backend.Entry) claim {
	return claim{e.ID, fmt.Sprintf(layout, e.ID, e.Expires.UnixNano(), e.Limit, e.Token, e.Since.UnixNano(), e.Name, e.Owner), e.Limit}
}

func (c claim) entry() (e backend.Entry) {
	var expires, since int64
	_, _ = fmt.Sscanf(c.line, layout, &e.ID, &expires, &e.Limit, &e.Token, &since, &e.Name, &e.Owner) // format wrote it
	e.Expires, e.Since = time.Unix(0, expires), time.Unix(0, since)
	return e
}

type queue []claim

func (q queue) find(id string) int {
	return slices.IndexFunc(q, func(c claim) bool { return c.id == id })
}

func (q queue) holders() int {
	limits := make([]int, len(q))
	for i, c := range q {
		limits[i] = c.limit
	}
	return backend.Admitted(limits)
}

// file names k's "queue", "refused" or "mark" by hashes, which no file system folds or refuses.
func file(kind string, k backend.Key) string {
	return fmt.Sprintf("%s-%x-%x", kind, sha256.Sum256([]byte(k.Namespace)), sha256.Sum256([]byte(k.Name)))
}

// read returns a file's live claims.
func (s *store) read(file string) (q queue, err error) {
	data, err := os.ReadFile(s.dir + "/" + file)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(s.dir) // an idle name is empty, but a missing store is an error
	}
	text, now := string(data), strconv.FormatInt(time.Now().UnixNano(), 10)
	q = make(queue, 0, strings.Count(text, "\n")+1)
	for line := range strings.Lines(text) {
		id, rest, _ := strings.Cut(line, " ")
		expires, rest, _ := strings.Cut(rest, " ")
		limit, _, _ := strings.Cut(rest, " ")
		if expires > now { // both have 19 digits
			n, _ := strconv.Atoi(limit)
			q = append(q, claim{id, line, n})
		}
	}
	return q, definite(err)
}

// update is the atomic step: it locks, reads, calls change and, unless that
// fails, writes. A process that dies in it leaves the old file or the new one.
func (s *store) update(ctx context.Context, file string, change func(queue) (queue, error)) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	lock, err := os.Open(s.dir)
	if err != nil {
		return definite(err)
	}
	defer lock.Close()
	for { // a blocking flock would ignore ctx
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			break
		} else if !errors.Is(err, syscall.EWOULDBLOCK) || !sleep(ctx, time.Millisecond) {
			return errors.Join(ctx.Err(), err)
		}
	}
	q, err := s.read(file)
	if err != nil {
		return err
	}
	if q, err = change(q); err != nil {
		return err
	}
	return s.write(file, q)
}

// write replaces a file, or removes it if q is empty. The caller has the lock.
func (s *store) write(file string, q queue) error {
	if len(q) == 0 {
		return definite(os.RemoveAll(s.dir + "/" + file))
	}
	lines := make([]string, len(q))
	for i, c := range q {
		lines[i] = c.line
	}
	if err := os.WriteFile(s.dir+"/next", []byte(strings.Join(lines, "")), 0o600); err != nil {
		return definite(err)
	}
	return definite(os.Rename(s.dir+"/next", s.dir+"/"+file))
}

// definite marks the failures that trying again cannot mend.
func definite(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return err
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
