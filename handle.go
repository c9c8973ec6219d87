package anylock

import (
	"bytes"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// Handle stands for a claim that has been detached. It is one word of lower-case letters
// and digits, so it is safe in a shell, a header and JSON. It holds the lock's name, and
// neither the store's address nor a password. Whoever has it and can reach the store can
// resume the claim.
type Handle string

// Name returns the name of the handle's lock, or ErrInvalid if the handle is mangled. It does not ask the store.
func (text Handle) Name() (string, error) {
	h, err := text.decode()
	return h.name, err
}

// handle is what a Handle says.
type handle struct {
	name, id string
	token    Token
	limit    int
	ttl      time.Duration
	hold     hold
	stores   []uint32 // the fingerprint of the store, or in a move of both
}

// inMove reports whether the claim is in both stores of a move. Its ID is that in the old one.
func (h handle) inMove() bool { return len(h.stores) == 2 }

// hold is when a claim's minimum and maximum hold end. Each is zero if there is none.
type hold struct{ minEnd, maxEnd time.Time }

func (o *options) holdFrom(granted time.Time) (h hold) {
	if o.minHold > 0 {
		h.minEnd = granted.Add(o.minHold)
	}
	if o.maxHold > 0 {
		h.maxEnd = granted.Add(o.maxHold)
	}
	return h
}

// limit returns the TTL to ask of the store for a claim that has no lease to end it.
func (h hold) limit(ttl time.Duration) time.Duration {
	if !h.maxEnd.IsZero() {
		ttl = min(ttl, time.Until(h.maxEnd))
	}
	return wholeMilliseconds(max(ttl, time.Until(h.minEnd), time.Millisecond))
}

// A Handle is handlePrefix, and then in base 32 a handleFields, the name and a checksum.
const (
	handlePrefix = "al1" // the digit is the format's version
	maxHandle    = 1024
)

var handleEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// handleFields is the part of fixed size. Its times are in milliseconds, and zero for none.
type handleFields struct {
	ID                     [16]byte
	Token                  int64
	Limit                  uint32
	TTL                    int64
	MinHoldEnd, MaxHoldEnd int64
	Stores                 [2]uint32 // the second is zero unless it was made in a move
}

func (h handle) encode() Handle {
	f := handleFields{
		Token: int64(h.token), Limit: uint32(h.limit), TTL: h.ttl.Milliseconds(),
		MinHoldEnd: toMilliseconds(h.hold.minEnd), MaxHoldEnd: toMilliseconds(h.hold.maxEnd),
	}
	_, _ = hex.Decode(f.ID[:], []byte(h.id)) // an ID is hex
	copy(f.Stores[:], h.stores)
	data, _ := binary.Append(nil, binary.BigEndian, f) // it fails only for a type of no fixed size
	data = append(data, h.name...)
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	return Handle(handlePrefix + handleEncoding.EncodeToString(data))
}

// decode allows for the case, spaces and quotes that a handle picks up on its way.
func (text Handle) decode() (handle, error) {
	clean := Handle(strings.ToLower(strings.Trim(string(text), " \t\r\n\"'")))
	body, known := strings.CutPrefix(string(clean), handlePrefix)
	switch {
	case clean == "":
		return handle{}, fmt.Errorf("%w handle: it is empty", ErrInvalid)
	case !known || len(clean) > maxHandle:
		return handle{}, fmt.Errorf("%w handle: give the word that Detach or anylock acquire returned, which starts with %s",
			ErrInvalid, handlePrefix)
	}
	errMangled := fmt.Errorf("%w handle: it has been cut short or changed", ErrInvalid)
	data, err := handleEncoding.DecodeString(body)
	if err != nil {
		return handle{}, errMangled
	}
	var f handleFields
	rest := bytes.NewBuffer(data)
	if binary.Read(rest, binary.BigEndian, &f) != nil || rest.Len() <= crc32.Size {
		return handle{}, errMangled
	}
	h := handle{
		name: string(rest.Next(rest.Len() - crc32.Size)), id: hex.EncodeToString(f.ID[:]),
		token: Token(f.Token), limit: int(f.Limit), ttl: time.Duration(f.TTL) * time.Millisecond,
		hold:   hold{minEnd: fromMilliseconds(f.MinHoldEnd), maxEnd: fromMilliseconds(f.MaxHoldEnd)},
		stores: slices.DeleteFunc(f.Stores[:], func(fingerprint uint32) bool { return fingerprint == 0 }),
	}
	// Encoding it again tests the checksum.
	if h.encode() != clean || h.token <= 0 || h.ttl < minTTL || h.ttl > maxTTL || len(h.name) > backend.MaxName {
		return handle{}, errMangled
	}
	return h, nil
}

func toMilliseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMilliseconds(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// fingerprints tells stores and namespaces apart, but only for messages: one store can
// have many addresses. None is zero.
func (s *singleStore) fingerprints() []uint32 {
	return []uint32{crc32.ChecksumIEEE([]byte(s.info().Store+" "+s.namespace)) | 1}
}

func (d *dualStore) fingerprints() []uint32 {
	return append(d.from.fingerprints(), d.to.fingerprints()...)
}
