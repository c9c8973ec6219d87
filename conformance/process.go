package conformance

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/anylock/anylock"
)

const (
	childURL       = "ANYLOCK_CONFORMANCE_URL"
	childNamespace = "ANYLOCK_CONFORMANCE_NAMESPACE"
	childHolds     = "holding with token "
)

// holdIfChild plays the holder if this process was started by startHolder.
func holdIfChild(t *testing.T) {
	url := os.Getenv(childURL)
	if url == "" {
		return
	}
	c, err := anylock.Open(t.Context(), url,
		anylock.WithNamespace(os.Getenv(childNamespace)), anylock.WithDefaults(anylock.WithTTL(short)))
	if err != nil {
		t.Fatal(err)
	}
	l, err := c.Lock(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Println(childHolds + l.Token().String())
	_, _ = io.Copy(io.Discard, os.Stdin) // ends if the parent dies
	os.Exit(1)
}

// startHolder starts a process that holds name, and returns its token.
func (s *scene) startHolder() (token anylock.Token, kill func()) {
	parts := strings.Split(s.test, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	self, err := os.Executable()
	s.must(err)
	child := exec.CommandContext(s.ctx, self, "-test.run="+strings.Join(parts, "/"))
	child.Env = append(os.Environ(), childURL+"="+s.URL, childNamespace+"="+s.namespace)
	_, err = child.StdinPipe()
	s.must(err)
	stdout, err := child.StdoutPipe()
	s.must(err)
	s.must(child.Start())
	s.cleanUp(func() { _ = child.Wait() })

	var said []string
	for lines := bufio.NewScanner(stdout); lines.Scan(); said = append(said, lines.Text()) {
		if text, ok := strings.CutPrefix(lines.Text(), childHolds); ok {
			s.must(token.UnmarshalText([]byte(text)))
			return token, func() { s.must(child.Process.Kill()) }
		}
	}
	s.fail("the holder's process ended without the lock: %s", strings.Join(said, "\n"))
	return 0, nil
}
