package redisbackend

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const scanPage = 1000

func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return list(ctx, f, s.scan, func(k backend.Key) ([]backend.Entry, error) {
		r := s.do(ctx, &request{op: opList, claim: backend.Claim{Key: k}})
		if r.err != nil {
			return nil, r.err
		}
		entries, err := decodeEntries(k.Name, r)
		// Tokens are drawn in queue order, and the waiters come sorted.
		slices.SortStableFunc(entries, func(a, b backend.Entry) int {
			return cmp.Or(holdersFirst(a, b), cmp.Compare(a.Token, b.Token))
		})
		return entries, err
	})
}

// scanner returns the names that start with prefix.Name and that nameOf finds in the
// store's keys, some of them twice.
type scanner func(ctx context.Context, prefix backend.Key, nameOf keyReader) ([]string, error)

type keyReader func(namespace, key string) (name string, ok bool)

func (s *store) scan(ctx context.Context, prefix backend.Key, nameOf keyReader) (names []string, err error) {
	servers, err := s.router.primaries(ctx)
	if err != nil {
		return nil, explain(err)
	}
	for _, server := range servers {
		found, err := scan(ctx, server, prefix, nameOf)
		if err != nil {
			return nil, explain(err)
		}
		names = append(names, found...)
	}
	return names, nil
}

func holdersFirst(a, b backend.Entry) int { return cmp.Compare(bit(b.Held), bit(a.Held)) }

// list yields the queue of each name that f selects.
func list(ctx context.Context, f backend.Filter, scan scanner, read func(backend.Key) ([]backend.Entry, error)) iter.Seq2[backend.Entry, error] {
	names := func() ([]string, error) {
		if !f.Prefix {
			return []string{f.Name}, nil
		}
		return sortedNames(scan(ctx, f.Key, nameOf))
	}
	return kit.ReadEach(maxCall, names, func(name string) ([]backend.Entry, error) {
		return read(backend.Key{Namespace: f.Namespace, Name: name})
	})
}

// sortedNames takes a scanner's results, and returns each name once.
func sortedNames(names []string, err error) ([]string, error) {
	slices.Sort(names)
	return slices.Compact(names), err
}

// scan is a scanner of one server.
func scan(ctx context.Context, s *server, prefix backend.Key, nameOf keyReader) (names []string, err error) {
	// A namespace has no character that a pattern would read; a name may.
	pattern := namespacePrefix(prefix.Namespace) + "*"
	for cursor := uint64(0); ; {
		from := cursor
		page, err := query(ctx, s, func(ctx context.Context, client *redis.Client) (*redis.ScanCmd, error) {
			page := client.Scan(ctx, from, pattern, scanPage)
			return page, page.Err()
		})
		if err != nil {
			return nil, err
		}
		var keys []string
		keys, cursor = page.Val()
		for _, key := range keys {
			if name, ok := nameOf(prefix.Namespace, key); ok && strings.HasPrefix(name, prefix.Name) {
				names = append(names, name)
			}
		}
		if cursor == 0 {
			return names, nil
		}
	}
}

// decodeEntries reads the rows of on_queue.list in requests.lua.
func decodeEntries(name string, r reply) (entries []backend.Entry, err error) {
	number := func(digits string) int64 {
		n, parseErr := strconv.ParseInt(digits, 10, 64)
		if parseErr != nil {
			err = fmt.Errorf("%w: a claim on %q is damaged: %w", backend.ErrInvalid, name, parseErr)
		}
		return n
	}
	for row := range slices.Chunk(r.rows, 3) {
		e := backend.Entry{Name: name, Held: row[0] != "waiting", Foreign: row[0] == "foreign", Limit: backend.Exclusive}
		if left := number(row[1]); left >= 0 {
			e.Expires = r.sent.Add(time.Duration(left) * time.Millisecond)
		}
		if !e.Foreign {
			field := strings.SplitN(row[2], " ", 9)
			e.ID, e.Limit, e.Token = field[1], int(number(field[2])), number(field[3])
			e.Since, e.Owner = time.UnixMicro(number(field[4])), field[8]
			if e.Held {
				// A token is the time of its grant, unless a clock has stepped back.
				e.Granted = time.UnixMicro(min(e.Token, time.Now().UnixMicro()))
			}
		}
		entries = append(entries, e)
	}
	return entries, err
}
