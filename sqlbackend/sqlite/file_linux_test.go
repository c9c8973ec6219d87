package sqlite_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/anylock/anylock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The tests run this program again as another user, or in a mount namespace.
func init() {
	if url := os.Getenv("GUEST_URL"); url != "" {
		guestMain(url, os.Getenv("GUEST_MOUNT"), os.Getenv("GUEST_MOUNT_AT"))
		os.Exit(0)
	}
}

// guestMain tries for each name on its input, and prints how that went.
func guestMain(url, mount, at string) {
	if mount != "" {
		if err := syscall.Mount(mount, at, "", syscall.MS_BIND, ""); err != nil {
			panic(err)
		}
	}
	c, err := anylock.Open(context.Background(), url)
	if err != nil {
		panic(err)
	}
	defer c.Close()
	for names := bufio.NewScanner(os.Stdin); names.Scan(); {
		_, err := c.TryLock(context.Background(), names.Text())
		fmt.Println(err)
	}
}

// guest is a process that runs guestMain.
type guest struct {
	t   *testing.T
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func startGuest(t *testing.T, file string, attr *syscall.SysProcAttr, env ...string) *guest {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Env = append(env, "GUEST_URL="+urlOf(file), "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr, cmd.Stderr = attr, os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	g := &guest{t: t, cmd: cmd, in: in, out: bufio.NewReader(out)}
	t.Cleanup(g.quit)
	return g
}

const (
	granted = "<nil>"
	busy    = "busy"
)

func (g *guest) tries(name, want string) {
	g.t.Helper()
	fmt.Fprintln(g.in, name)
	if got, err := g.out.ReadString('\n'); !strings.Contains(got, want) {
		g.t.Errorf("locking %s gave %q (%v), want %q", name, got, err, want)
	}
}

func (g *guest) quit() {
	_ = g.in.Close()
	_ = g.cmd.Wait() // tries has reported what went wrong
}

func (g *guest) kill() {
	must(g.t, g.cmd.Process.Kill())
	g.quit()
}

// inContainer starts a guest that opens file, with mount bound to the path at.
func inContainer(t *testing.T, file, mount, at string) *guest {
	t.Helper()
	attr := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	probe := exec.CommandContext(t.Context(), "mount", "--bind", mount, at)
	probe.SysProcAttr = attr
	if out, err := probe.CombinedOutput(); err != nil {
		t.Skipf("this machine allows no mounts in a namespace: %v: %s", err, out)
	}
	return startGuest(t, file, attr, "GUEST_MOUNT="+mount, "GUEST_MOUNT_AT="+at)
}

func TestFileMountedWithoutItsFolderIsRefused(t *testing.T) {
	file, inside := tempFile(t), filepath.Join(t.TempDir(), "my locks.db")
	lock(t, open(t, urlOf(file)))
	must(t, os.WriteFile(inside, nil, 0o600))
	link := tempFile(t)
	must(t, os.Symlink(inside, link))
	for _, path := range []string{inside, link} {
		inContainer(t, path, file, inside).tries("a", "mount its folder")
	}
	if _, err := os.Stat(inside + "-wal"); err == nil {
		t.Error("the container began a log of its own")
	}
}

func TestMountedFolderIsOneStore(t *testing.T) {
	file, inside := tempFile(t), tempFile(t)
	lock(t, open(t, urlOf(file)))
	inContainer(t, inside, filepath.Dir(file), filepath.Dir(inside)).tries("a", busy)
}

func TestSymbolicLinkIsOneStore(t *testing.T) {
	file, link := tempFile(t), tempFile(t)
	must(t, os.Symlink(file, link))
	lock(t, open(t, urlOf(link)))
	startGuest(t, file, nil).tries("a", busy)
	startGuest(t, link, nil).tries("a", busy)
}

func TestLinkIntoAMissingFolderIsRefused(t *testing.T) {
	link := tempFile(t)
	must(t, os.Symlink(filepath.Join(t.TempDir(), "unmounted", "locks.db"), link))
	startGuest(t, link, nil).tries("a", "denied")
}

func TestHardLinkIsRefused(t *testing.T) {
	file, link := tempFile(t), tempFile(t)
	startGuest(t, file, nil).tries("a", granted)
	must(t, os.Link(file, link))
	for how, c := range map[string]*anylock.Client{"URL": open(t, urlOf(link)), "handle": over(t, openDB(t, link))} {
		_, err := c.TryLock(t.Context(), "a")
		if !errors.Is(err, anylock.ErrInvalid) || !strings.Contains(err.Error(), "hard link") {
			t.Errorf("by its %s: got %v, want ErrInvalid that names the hard link", how, err)
		}
	}
}

// Two users, each with a group of its own, and a group that both are in.
const alice, bob, team = 61001, 61002, 61000

func as(user uint32) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user, Groups: []uint32{team}}}
}

// alicesFile returns a store of alice's, in a folder that anyone may write.
func alicesFile(t *testing.T, mode os.FileMode) string {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can act as two users")
	}
	file := tempFile(t)
	must(t, os.Chmod(filepath.Dir(filepath.Dir(file)), 0o755))
	must(t, os.Chmod(filepath.Dir(file), 0o777))
	owner := startGuest(t, file, as(alice))
	owner.tries("first", granted)
	owner.quit()
	must(t, os.Chown(file, alice, team))
	must(t, os.Chmod(file, mode))
	return file
}

func TestUserWhoMayOnlyReadLeavesNothing(t *testing.T) {
	file := alicesFile(t, 0o644)
	reader := startGuest(t, file, as(bob))
	reader.tries("a", "denied")
	if left, _ := filepath.Glob(file + "-*"); len(left) > 0 {
		t.Errorf("the reader made %v", left)
	}
	startGuest(t, file, as(alice)).tries("a", granted)
}

func TestUsersOfOneGroupShareTheFile(t *testing.T) {
	file := alicesFile(t, 0o660)
	second := startGuest(t, file, as(bob))
	second.tries("a", granted)
	owner := startGuest(t, file, as(alice))
	owner.tries("a", busy)
	owner.tries("b", granted)
	second.tries("b", busy)
}

func TestOwnerOutsideTheGroupSharesTheFile(t *testing.T) {
	owner := as(alice)
	owner.Credential.Groups = nil
	for _, users := range [][2]*syscall.SysProcAttr{{as(bob), owner}, {owner, as(bob)}} {
		file := alicesFile(t, 0o660)
		startGuest(t, file, users[0]).tries("a", granted)
		startGuest(t, file, users[1]).tries("a", busy)
		stranger := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: bob + 1, Gid: users[0].Credential.Gid}}
		cat := exec.CommandContext(t.Context(), "cat", file+"-wal")
		cat.SysProcAttr = stranger
		if out, _ := cat.CombinedOutput(); !strings.Contains(string(out), "denied") {
			t.Error("a stranger can read the log")
		}
	}
}

func TestUsersOpenTheFileAtOnce(t *testing.T) {
	file := alicesFile(t, 0o664)
	for round := range 20 {
		var all sync.WaitGroup
		for _, user := range []uint32{alice, bob, 0} {
			g := startGuest(t, file, as(user))
			all.Go(func() {
				g.tries(fmt.Sprint(user, "-", round), granted)
				g.quit()
			})
		}
		all.Wait()
	}
}

// Any other program that opens the file keeps the log to its own user.
func TestLogOfAnotherUserIsTakenOverOnceUnused(t *testing.T) {
	file := alicesFile(t, 0o664)
	second := startGuest(t, file, as(bob))
	second.tries("a", granted)
	for _, suffix := range []string{"-wal", "-shm"} {
		must(t, os.Chown(file+suffix, bob, bob))
		must(t, os.Chmod(file+suffix, 0o644))
	}
	owner := startGuest(t, file, as(alice))
	owner.tries("b", "denied")
	second.tries("c", granted)
	second.kill()
	owner.tries("a", busy)
	owner.tries("c", busy)
	owner.tries("b", granted)
}

// It lowers a limit of the whole process, so it is not parallel.
func TestLackOfFileDescriptorsPasses(t *testing.T) {
	c := open(t, urlOf(tempFile(t)))
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	_, err := c.TryLock(t.Context(), "a")
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if !errors.Is(err, anylock.ErrUnavailable) {
		t.Errorf("got %v, want ErrUnavailable", err)
	}
	lock(t, c)
}
