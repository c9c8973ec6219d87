//go:build !linux

package scene

import (
	"errors"
	"os"
	"os/exec"
)

func detach(*exec.Cmd) {}

func pause(*os.Process) error   { return errors.ErrUnsupported }
func unpause(*os.Process) error { return errors.ErrUnsupported }
