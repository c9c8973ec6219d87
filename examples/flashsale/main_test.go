package main

import (
	"os/exec"
	"regexp"
	"testing"
)

// The command is built as users build it. Under the race detector SQLite, being
// Go code here, is too slow to keep 1,000 waiters' claims alive on a busy machine.
func TestWithNoServer(t *testing.T) {
	table, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	if err != nil {
		t.Error(err)
	}
	for _, row := range []string{
		`no lock +\d+ +[1-9]\d* +0 `,
		`FOR UPDATE +needs -postgres URL`,
		`version column +100 +0 +0 `,
		`conditional UPDATE +100 +0 +0 `,
		`Redis WATCH/MULTI +needs -redis URL`,
		`Redis Lua counter +needs -redis URL`,
		`anylock with a fence +100 +0 +0 `,
	} {
		if !regexp.MustCompile(`(?m)^` + row).Match(table) {
			t.Errorf("no row matches %q in:\n%s", row, table)
		}
	}
}
