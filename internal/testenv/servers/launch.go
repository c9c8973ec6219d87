package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
)

// A Launcher runs servers' programs. They must see this machine's loopback
// interface, and Command.Root at the same path.
type Launcher interface {
	// Launch starts the program. The context bounds only the start.
	Launch(ctx context.Context, c Command) (Process, error)
}

// A Command is one run of a server or of one of its tools.
type Command struct {
	Server  string // redis, etcd, zookeeper, postgres, mariadb, mysql, pgbouncer, kubernetes, nats, s3 or minio
	Program string // a bare name; for ZooKeeper java, whose class path the launcher sets
	Args    []string
	Root    string // holds every file that the program needs
	Dir     string // the working folder, inside Root
	Log     string // the file to which its output is appended
	User    User
}

// A Process is a launched program with all its descendants.
type Process interface {
	// Freeze returns once none of them runs.
	Freeze() error
	// Thaw undoes Freeze.
	Thaw() error
	// Kill ends them without warning, frozen or not, and returns once they are gone.
	// It is called once for each Process, even one that has exited.
	Kill() error
	// Done is closed when the program has exited.
	Done() <-chan struct{}
	// Err says, after Done, why the program failed.
	Err() error
}

// A User is who a server runs as.
type User struct{ UID, GID int }

// serverUser returns this process's user, or nobody in place of root, which
// PostgreSQL and PgBouncer refuse.
func serverUser() (User, error) {
	if os.Getuid() != 0 {
		return User{os.Getuid(), os.Getgid()}, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return User{}, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return User{uid, gid}, errors.Join(uidErr, gidErr)
}

// own gives the user the deployment's shared files and all of one node's. It
// stays out of the other nodes' folders, whose files come and go.
func (u User) own(root, node string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && filepath.Dir(path) == root && path != node {
			return fs.SkipDir
		}
		return os.Lchown(path, u.UID, u.GID)
	})
}

// native launches the programs of Debian's packages, and those that the project's scripts install.
type native struct{}

var debianPackages = map[string]string{
	"redis":     "redis-server",
	"etcd":      "etcd-server",
	"zookeeper": "zookeeper",
	"postgres":  "postgresql",
	"mariadb":   "mariadb-server",
	"pgbouncer": "pgbouncer",
}

// FromDebian reports whether a server is installed from a Debian package.
func FromDebian(server string) bool { return debianPackages[server] != "" }

// DebianClassPath holds ZooKeeper, whose jar names most of the libraries it needs, a
// logger, and the rest of what TLS takes.
const DebianClassPath = zooKeeperJar + ":/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar" +
	":/usr/share/java/netty-resolver.jar:/usr/share/java/netty-transport-native-unix-common.jar"

const zooKeeperJar = "/usr/share/java/zookeeper.jar"

// MissingError says that a server is not installed, and how to install it.
type MissingError struct{ Server string }

func (e MissingError) Error() string {
	if e.Server == "mysql" {
		return "the folder in ANYLOCK_MYSQL has no MySQL; run: make test-mysql"
	}
	if !FromDebian(e.Server) {
		return e.Server + " is not installed; run: scripts/install-more-servers"
	}
	return fmt.Sprintf("%s is not installed; run: sudo apt-get install %s", e.Server, debianPackages[e.Server])
}

// Installed returns where scripts/install-more-servers puts a program.
func Installed(program string) string {
	return filepath.Join(cmp.Or(os.Getenv("ANYLOCK_SERVERS"), "/var/tmp/anylock-servers"), "bin", program)
}

// locate finds the program on the PATH or where Debian keeps it. MySQL's are only in
// ANYLOCK_MYSQL, since MariaDB installs programs under their names.
func locate(c Command) (string, error) {
	missing := MissingError{c.Server}
	if _, err := os.Stat(zooKeeperJar); err != nil && c.Server == "zookeeper" {
		return "", missing
	}
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + c.Program)
	slices.Reverse(versions)
	names := append([]string{c.Program, "/usr/sbin/" + c.Program}, versions...)
	if !FromDebian(c.Server) {
		names = []string{Installed(c.Program), c.Program}
	}
	if c.Server == "mysql" {
		names = []string{filepath.Join(os.Getenv("ANYLOCK_MYSQL"), "bin", c.Program)}
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", missing
}
