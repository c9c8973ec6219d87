package conformance

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/anylock/anylock"
)

const (
	childURL       = "ANYLOCK_CONFORMANCE_URL"
	childNamespace = "ANYLOCK_CONFORMANCE_NAMESPACE"
	childHolds     = "holding with token "
	childLost      = "has lost its lease: "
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
	for asked := bufio.NewScanner(os.Stdin); asked.Scan(); { // ends if the parent dies
		fmt.Println(childLost + strconv.FormatBool(errors.Is(l.Err(), anylock.ErrLost)))
	}
	os.Exit(1)
}

// holderProcess holds name, and answers each line with whether it has lost it.
type holderProcess struct {
	*os.Process
	token anylock.Token
	in    io.Writer
	out   *bufio.Scanner
}

func (s *scene) startHolder() holderProcess {
	parts := strings.Split(s.test, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	self, err := os.Executable()
	s.must(err)
	child := exec.CommandContext(s.ctx, self, "-test.run="+strings.Join(parts, "/"))
	child.Env = append(os.Environ(), childURL+"="+s.URL, childNamespace+"="+s.namespace)
	stdin, err := child.StdinPipe()
	s.must(err)
	stdout, err := child.StdoutPipe()
	s.must(err)
	s.must(child.Start())
	s.cleanUp(func() { _ = child.Wait() })

	p := holderProcess{Process: child.Process, in: stdin, out: bufio.NewScanner(stdout)}
	s.must(p.token.UnmarshalText([]byte(s.hear(p, childHolds))))
	return p
}

// hear returns the rest of the next line of p that starts with prefix.
func (s *scene) hear(p holderProcess, prefix string) string {
	var said []string
	for ; p.out.Scan(); said = append(said, p.out.Text()) {
		if text, ok := strings.CutPrefix(p.out.Text(), prefix); ok {
			return text
		}
	}
	s.fail("the holder's process ended: %s", strings.Join(said, "\n"))
	return ""
}
