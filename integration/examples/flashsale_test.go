// Package examples_test runs the examples that need servers.
package examples_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestFlashSale(t *testing.T) {
	postgres := testenv.Start(t, servers.Postgres, servers.Options{}).URL
	redis := testenv.Start(t, servers.Redis, servers.Options{}).URL
	table, err := exec.CommandContext(t.Context(), "go", "run", "../../examples/flashsale",
		"-postgres", postgres, "-redis", redis, "-lock", redis).CombinedOutput()
	t.Logf("\n%s", table)
	if err != nil {
		t.Fatal(err)
	}

	rows := []string{`no lock +\d+ +[1-9]\d* +0 `}
	for _, way := range []string{"FOR UPDATE", "version column", "conditional UPDATE", "Redis WATCH/MULTI", "Redis Lua counter", "anylock with a fence"} {
		rows = append(rows, way+` +100 +0 +0 `)
	}
	for _, row := range rows {
		if !regexp.MustCompile(`(?m)^` + row).Match(table) {
			t.Errorf("no row matches %q", row)
		}
	}
}
