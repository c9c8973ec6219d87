package sqlite

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/anylock/anylock/backend"
)

// checkMount refuses a file whose log is not the same for all who can open it.
func checkMount(file string) error {
	if isMountPoint(file) {
		return fmt.Errorf("%w: %q is mounted by itself, so each container would have -wal and -shm files, and locks, of its own: mount its folder",
			backend.ErrInvalid, file)
	}
	if isOnNetwork(file) {
		return fmt.Errorf("%w: %q is on a network file system, where each host would have locks of its own: use a local disk, or a store with a server",
			backend.ErrInvalid, file)
	}
	return nil
}

func isMountPoint(file string) bool {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(file)
	for line := range strings.Lines(string(table)) {
		const mountPoint = 4
		if fields := strings.Split(line, " "); len(fields) > mountPoint && fields[mountPoint] == escaped {
			return true
		}
	}
	return false
}

func isOnNetwork(file string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(file, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC:
		return true
	}
	return false
}

// allow gives the owner and the group of another file the rights that they have there.
// It takes an access control list, since the owner need not be in the group. One that
// name has from its folder is left as it is.
func allow(name string, like *syscall.Stat_t) {
	const attribute = "system.posix_acl_access"
	if _, err := unix.Lgetxattr(name, attribute, nil); err == nil {
		return
	}
	// The layout and the tags are those of linux/posix_acl_xattr.h and posix_acl.h.
	const version = 2
	const owner, namedUser, owningGroup, namedGroup, mask, others = 1, 2, 4, 8, 16, 32
	userRights, groupRights, otherRights := uint16(like.Mode>>6&7), uint16(like.Mode>>3&7), uint16(like.Mode&7)
	entries := []struct {
		Tag, Rights uint16
		ID          uint32
	}{
		{owner, userRights, 0},
		{namedUser, userRights, like.Uid},
		{owningGroup, otherRights, 0},
		{namedGroup, groupRights, like.Gid},
		{mask, userRights | groupRights, 0},
		{others, otherRights, 0},
	}
	list, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, entries)
	_ = unix.Lsetxattr(name, attribute, list, 0) // not every file system has such lists
}
