package redisbackend

import (
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
)

func TestSlotOf(t *testing.T) {
	// 0x31c3 is the check value of CRC-16/XMODEM.
	for _, key := range []string{"123456789", "{123456789}", "a{123456789}b{c}"} {
		if got := slotOf(key); got != 0x31c3 {
			t.Errorf("the slot of %q is %#x", key, got)
		}
	}
}

func FuzzKeys(f *testing.F) {
	for _, name := range []string{"a", "{a}", "a{}b", "a}b", "{", "~anylock", "~anylock~", "~anylock~~anylock", "~anylock{1}waiters:a"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || len(name) > backend.MaxName {
			return
		}
		for _, namespace := range []string{"", "ns"} {
			k := backend.Key{Namespace: namespace, Name: name}
			lock := lockKey(k)
			waiters, state := sideKey(k, slotOf(lock), "waiters"), sideKey(k, slotOf(lock), "state")
			if slotOf(waiters) != slotOf(lock) {
				t.Errorf("%q and %q are in different slots", lock, waiters)
			}
			if strings.HasPrefix(lock, namespacePrefix(namespace)+reserved+"{") || lock == nodeKey {
				t.Errorf("the lock key %q is reserved", lock)
			}
			for _, key := range []string{lock, waiters} {
				if got, ok := nameOf(namespace, key); !ok || got != name {
					t.Errorf("%q is read as the name %q, %v", key, got, ok)
				}
			}
			if got, ok := nameOf(namespace, state); ok {
				t.Errorf("%q is read as the name %q", state, got)
			}
		}
	})
}
