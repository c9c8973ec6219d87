package redisbackend

import (
	"strconv"
	"strings"
	"sync"

	"github.com/anylock/anylock/backend"
)

const (
	// reserved starts the name part of every side key.
	reserved = "~anylock"
	// escape goes before a name that starts with reserved.
	escape = reserved + "~"

	slots = 16384
)

func namespacePrefix(namespace string) string {
	if namespace == "" {
		return ""
	}
	return namespace + ":"
}

// lockKey is the key that other lock libraries would use for k.
func lockKey(k backend.Key) string {
	if strings.HasPrefix(k.Name, reserved) {
		return namespacePrefix(k.Namespace) + escape + k.Name
	}
	return namespacePrefix(k.Namespace) + k.Name
}

// sideKey is a key of the given kind in the given Cluster slot. The name itself
// cannot serve as the hash tag, since it may contain braces.
func sideKey(k backend.Key, slot uint16, kind string) string {
	return sidePrefix(k, slot) + kind + ":" + k.Name
}

func sidePrefix(k backend.Key, slot uint16) string {
	return string(appendSidePrefix(make([]byte, 0, 64), k, slot))
}

func appendSidePrefix(b []byte, k backend.Key, slot uint16) []byte {
	b = append(b, namespacePrefix(k.Namespace)...)
	b = append(b, reserved+"{"...)
	b = strconv.AppendInt(b, int64(slotTags()[slot]), 10)
	return append(b, '}')
}

// nameOf returns the name for which key shows that there may be claims.
func nameOf(namespace, key string) (name string, ok bool) {
	name, ok = strings.CutPrefix(key, namespacePrefix(namespace))
	switch {
	case !ok:
	case namespace == "" && isMarker(name):
		ok = false
	case strings.HasPrefix(name, escape+reserved):
		name = name[len(escape):]
	case strings.HasPrefix(name, reserved):
		// Waiters can outlast the lock key.
		_, rest, _ := strings.Cut(name, "}")
		name, ok = strings.CutPrefix(rest, "waiters:")
	}
	return name, ok && name != "" && len(name) <= backend.MaxName
}

// isMarker reports whether the empty namespace has met the default one's marker or ledger.
func isMarker(name string) bool {
	return strings.HasPrefix(name, backend.DefaultNamespace+":"+reserved+"{") && (strings.HasSuffix(name, "marker") || strings.HasSuffix(name, "ledger"))
}

// markedName returns the name whose mark key is.
func markedName(namespace, key string) (name string, ok bool) {
	rest, side := strings.CutPrefix(key, namespacePrefix(namespace)+reserved+"{")
	_, rest, _ = strings.Cut(rest, "}")
	name, ok = strings.CutPrefix(rest, "mark:")
	return name, side && ok && name != "" && len(name) <= backend.MaxName
}

// slotOf returns the Cluster slot of key.
func slotOf(key string) uint16 {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16 // CRC-16/XMODEM
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc % slots
}

// slotTags has, for each slot, the least positive number whose digits hash to it.
var slotTags = sync.OnceValue(func() *[slots]int32 {
	var tags [slots]int32
	for n, found := int32(1), 0; found < slots; n++ {
		if slot := slotOf(strconv.Itoa(int(n))); tags[slot] == 0 {
			tags[slot] = n
			found++
		}
	}
	return &tags
})
