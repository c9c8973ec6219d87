//go:build linux && clients

package manual_test

import (
	"os"
	"testing"
)

// TestClientsPrograms runs them on the packages that make test-clients has installed.
func TestClientsPrograms(t *testing.T) {
	r := follow(t, "docs/clients.md")
	r.Env = []string{"INSTALLED=" + os.Getenv("ANYLOCK_CLIENTS")}
	for _, program := range []struct{ language, file, command string }{
		{"python", "threads.py", `"$INSTALLED/python/bin/python" threads.py`},
		{"python", "tasks.py", `"$INSTALLED/python/bin/python" tasks.py`},
		{"js", "main.mjs", `ln -s "$INSTALLED/node_modules" . && node main.mjs`},
		{"java", "Main.java", `java -cp "$INSTALLED/anylock.jar" Main.java`},
	} {
		r.write(program.file, r.next(program.language))
		r.Sees(&r.shell(program.command).ends(0).Stdout, "with token 1")
	}
}
