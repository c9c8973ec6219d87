//go:build unix && !linux

package sqlite

import "syscall"

func checkMount(string) error { return nil }

func allow(string, *syscall.Stat_t) {}
