package etcdbackend

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/ordered"
)

// Every value starts with the family and the format's version.
const (
	family = "anylock/"
	header = family + "1 "
)

// checkedSlot starts the slot of a claim whose client reads its value at each renewal,
// and so notices another ID.
const checkedSlot = "cccccccc"

// slotStart is what the slots of claims with a limit start with. Those that can hold
// together lie side by side, so that two short reads show whether a queue has any others.
func slotStart(limit int) string {
	if limit == backend.Exclusive {
		return checkedSlot
	}
	return checkedSlot + "-" + strconv.Itoa(limit) + "-"
}

// newSlotEnd returns the rest of a slot.
func newSlotEnd() string { return claimid.New()[len(checkedSlot):] }

func namespacePrefix(namespace string) string {
	if namespace == "" || namespace == "/" {
		return namespace
	}
	return namespace + "/"
}

// queuePrefix is what the keys of a name's claims start with. Their slots follow.
func queuePrefix(k backend.Key) string {
	return namespacePrefix(k.Namespace) + kit.Escape(k.Name, nil) + "/"
}

func markKey(k backend.Key) string {
	return namespacePrefix(k.Namespace) + ordered.MarkPrefix + kit.Escape(k.Name, nil)
}

func encodeClaim(c backend.Claim, since time.Time) []byte {
	return fmt.Appendf(nil, "%s%s %d %d %s", header, c.ID, c.Limit, since.UnixMilli(), c.Owner)
}

// valueStart is what the value of the claim id starts with.
func valueStart(id string) []byte { return []byte(header + id + " ") }

// withWait returns a claim's value with how long it waited. A plus sign before the time of
// arrival marks that. A reader that knows nothing of it takes the wait for part of the owner.
func withWait(value []byte, waited time.Duration) []byte {
	f := bytes.SplitN(value[len(header):], []byte(" "), 4)
	return fmt.Appendf(nil, "%s%s %s +%s %d %s", header, f[0], f[1], f[2], waited.Milliseconds(), f[3])
}

// withID returns a claim's value with another ID.
func withID(value []byte, id string) []byte {
	_, rest, _ := bytes.Cut(value[len(header):], []byte(" "))
	return fmt.Appendf(nil, "%s%s %s", header, id, rest)
}

// decodeClaim returns what a key's value says of its claim.
func decodeClaim(kv *mvccpb.KeyValue) (backend.Entry, error) {
	if !bytes.HasPrefix(kv.Value, []byte(family)) {
		return backend.Entry{Limit: backend.Exclusive, Foreign: true}, nil
	}
	body, known := bytes.CutPrefix(kv.Value, []byte(header))
	fields := bytes.SplitN(body, []byte(" "), 4)
	if !known || len(fields) != 4 {
		return backend.Entry{}, unknownFormat(kv)
	}
	limit, limitErr := strconv.Atoi(string(fields[1]))
	since, sinceErr := strconv.ParseInt(string(fields[2]), 10, 64)
	if limitErr != nil || sinceErr != nil || limit < 0 {
		return backend.Entry{}, unknownFormat(kv)
	}
	e := backend.Entry{ID: string(fields[0]), Limit: limit, Since: time.UnixMilli(since), Owner: string(fields[3])}
	if fields[2][0] != '+' {
		return e, nil
	}
	number, owner, _ := strings.Cut(e.Owner, " ")
	waited, err := time.ParseDuration(number + "ms")
	if err != nil {
		return backend.Entry{}, unknownFormat(kv)
	}
	e.Granted, e.Owner = e.Since.Add(waited), owner
	return e, nil
}

// encodeMark pads the number, so that the server orders marks by comparing bytes.
func encodeMark(n int64) []byte {
	return fmt.Appendf(nil, "%s%016d", header, n)
}

func decodeMark(kv *mvccpb.KeyValue) (int64, error) {
	body, known := bytes.CutPrefix(kv.Value, []byte(header))
	n, err := strconv.ParseInt(string(body), 10, 64)
	if !known || err != nil {
		return 0, unknownFormat(kv)
	}
	return n, nil
}

func unknownFormat(kv *mvccpb.KeyValue) error {
	return fmt.Errorf("%w: the key %q is not in format 1; if a newer anylock wrote it, upgrade this one", backend.ErrInvalid, kv.Key)
}
