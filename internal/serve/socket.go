package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// ListenSocket listens on a Unix socket that only this user can open. It takes the place of one
// that a dead server has left. Closing it removes the file.
func ListenSocket(path string) (net.Listener, error) {
	if old, err := os.Lstat(path); err == nil && old.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("%q exists, and is no socket", path)
	}
	if max(len(path), len(filepath.Dir(path)+"/.4294967295/s")) > maxSocketPath {
		return nil, fmt.Errorf("%q is too long for a socket; give a path in a folder nearer the root", path)
	}
	switch conn, err := net.Dial("unix", path); {
	case err == nil:
		return nil, errors.Join(fmt.Errorf("another server listens on %q", path), conn.Close())
	case !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	// It is made where nobody else can reach it, and moved once it has its mode.
	hidden, err := os.MkdirTemp(filepath.Dir(path), ".")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(hidden)
	first := filepath.Join(hidden, "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: first})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	err = os.Chmod(first, 0o600)
	if err == nil {
		err = os.Rename(first, path)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	// The file goes first, while no successor can have taken its place.
	return socket{listener, sync.OnceValue(func() error { return errors.Join(os.Remove(path), listener.Close()) })}, nil
}

// maxSocketPath is the least that a system takes.
const maxSocketPath = 103

type socket struct {
	net.Listener
	close func() error
}

func (s socket) Close() error { return s.close() }
