//go:build unix

package sqlite

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/anylock/anylock/backend"
)

// checkFile refuses a file that another process may reach with a different log.
// SQLite finds the log by the file's name, so each would have locks of its own.
func checkFile(file string) error {
	var stat syscall.Stat_t
	if syscall.Stat(file, &stat) != nil {
		return nil // SQLite reports a file that it cannot use
	}
	if stat.Nlink > 1 {
		return fmt.Errorf("%w: %q has %d hard links, and each would be a store of its own: remove the others, or make them symbolic links",
			backend.ErrInvalid, file, stat.Nlink)
	}
	return checkMount(file)
}

// mayWrite reports whether this user may read and write each of paths that exists. It opens none.
func mayWrite(paths ...string) bool {
	return !slices.ContainsFunc(paths, func(path string) bool {
		err := unix.Access(path, unix.R_OK|unix.W_OK)
		if errors.Is(err, fs.ErrNotExist) {
			_, err := os.Readlink(path)
			return err == nil // a link to nothing exists
		}
		return err != nil
	})
}

// shareLog opens a log that this user made to the file's owner and group. SQLite
// copies only the file's mode. What cannot be shared is reported to those it keeps out.
func shareLog(file string) {
	var want syscall.Stat_t
	if syscall.Stat(file, &want) != nil {
		return
	}
	for _, name := range []string{file + "-wal", file + "-shm"} {
		var have syscall.Stat_t
		if syscall.Lstat(name, &have) != nil || int(have.Uid) != os.Geteuid() {
			continue
		}
		inGroup := have.Gid == want.Gid || os.Lchown(name, -1, int(want.Gid)) == nil
		if !inGroup || have.Uid != want.Uid {
			allow(name, &want)
		}
	}
}

// replaceLog puts a copy in the place of the -wal, and removes the -shm, which
// SQLite rebuilds from it. The caller keeps every other connection out.
func replaceLog(file string) error {
	wal, err := os.OpenFile(file+"-wal", os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = wal.Close() }()
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	duplicate, err := os.CreateTemp(filepath.Dir(file), filepath.Base(file)+"-copy")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(duplicate.Name()) }()

	_, err = io.Copy(duplicate, wal)
	if err := errors.Join(err, duplicate.Chmod(info.Mode().Perm()), duplicate.Sync(), duplicate.Close()); err != nil {
		return err
	}
	if err := os.Remove(file + "-shm"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(duplicate.Name(), wal.Name())
}
