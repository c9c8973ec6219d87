//go:build unix

package supervise

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// defaultPath is where a shell looks when PATH is unset.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// LookPath finds a program as a shell does. It may return exec.ErrDot with the path.
func LookPath(program string) (string, error) {
	path, isSet := os.LookupEnv("PATH")
	if path != "" || program == "" || strings.Contains(program, "/") {
		return exec.LookPath(program)
	}
	folders := filepath.SplitList(defaultPath)
	if isSet {
		folders = []string{"."} // which is what an empty entry means
	}
	for _, folder := range folders {
		found, err := exec.LookPath(folder + "/" + program)
		if !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	return "", &exec.Error{Name: program, Err: exec.ErrNotFound}
}
