//go:build linux

package peers

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// python is the interpreter that sees Debian's python3-* packages.
const python = "/usr/bin/python3"

const installHint = "scripts/install-servers all installs what it needs"

// A program is a peer's process. It ends with its context, or with this process.
type program struct {
	*exec.Cmd
	in  io.Writer
	out *bufio.Scanner
}

func launch(ctx context.Context, name string, args ...string) (*program, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w (%s)", err, installHint)
	}
	return &program{Cmd: cmd, in: in, out: bufio.NewScanner(out)}, nil
}

func (p *program) line() (string, error) {
	if !p.out.Scan() {
		return "", fmt.Errorf("%s ended without an answer", p)
	}
	return p.out.Text(), nil
}

// converse starts a program of testdata. It prints "ready", and then answers each
// line, "lock" or "unlock", with "ok" or "refused".
func converse(t testing.TB, name string, args ...string) peer {
	p, err := launch(t.Context(), name, args...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Wait() }) // the context has killed it
	if line, err := p.line(); line != "ready" {
		t.Fatalf("got %q, %v; want ready (%s)", line, err, installHint)
	}
	ask := func(request string) func(context.Context) error {
		return func(ctx context.Context) error {
			defer context.AfterFunc(ctx, func() { _ = p.Process.Kill() })()
			if _, err := fmt.Fprintln(p.in, request); err != nil {
				return err
			}
			switch answer, err := p.line(); {
			case err != nil, answer == "ok":
				return err
			case answer == "refused":
				return errRefused
			default:
				return fmt.Errorf("%s answered %q", p, answer)
			}
		}
	}
	return peer{lock: ask("lock"), unlock: ask("unlock")}
}
