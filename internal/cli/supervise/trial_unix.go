//go:build unix

package supervise

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Try returns the error that starting c would give, as far as that can be known
// without running any of it.
func (c Command) Try() error {
	if err := unix.Access(c.Path, unix.X_OK); err != nil {
		return &os.PathError{Op: "run", Path: c.Path, Err: err}
	}
	if err := findInterpreter(firstLine(c.Path)); err != nil {
		return fmt.Errorf("run %s: its interpreter: %w", c.Path, err)
	}
	if err := load(c); err != nil && !isShellScript(c.Path, err) {
		return &os.PathError{Op: "run", Path: c.Path, Err: err}
	}
	return nil
}

// findInterpreter looks for the program that a #! line names, also through env.
func findInterpreter(line string) error {
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	if !isScript || len(words) == 0 || !filepath.IsAbs(words[0]) {
		return nil
	}
	_, err := exec.LookPath(words[0])
	if err == nil && filepath.Base(words[0]) == "env" && len(words) == 2 && words[1][0] != '-' && os.Getenv("PATH") != "" {
		_, err = exec.LookPath(words[1])
	}
	if errors.Is(err, exec.ErrDot) {
		return nil
	}
	return err
}

// isShellScript reports whether a file that exec refused with err is text, which is
// then the shell's to run, as it is for flock.
func isShellScript(path string, err error) bool {
	if !errors.Is(err, unix.ENOEXEC) {
		return false
	}
	line := firstLine(path)
	return !strings.Contains(line, "\x00") && !strings.HasPrefix(line, "\x7fELF")
}

// firstLine returns as much of a file's first line as the kernel reads. It is empty
// for a program that may be run and not read.
func firstLine(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 256))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return string(line)
}
