package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// OnExit arranges for a shell script to run, with args as its parameters, when
// this process ends in any way, SIGKILL included. Calling cancel withdraws it.
func OnExit(script string, args ...string) (cancel func() error, err error) {
	// The read fails when the kernel closes our end of the pipe.
	cmd := exec.Command("/bin/sh", append([]string{"-c", "read -r _ && exit; " + script, "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of Ctrl-C
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	// Our end stays a bare descriptor: the garbage collector would close a File.
	theirs, ours := os.NewFile(uintptr(pipe[0]), "pipe"), pipe[1]
	defer theirs.Close()
	cmd.Stdin = theirs
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, unix.Close(ours))
	}
	return sync.OnceValue(func() error {
		_, err := unix.Write(ours, []byte("\n"))
		return errors.Join(err, unix.Close(ours), cmd.Wait())
	}), nil
}

// Launch implements Launcher.
func (native) Launch(_ context.Context, c Command) (Process, error) {
	path, err := locate(c)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(c.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(path, c.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, log, log
	// Not our environment: etcd and PostgreSQL would take settings from it.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.Dir, "CLASSPATH=" + DebianClassPath}
	// Go asks for the death signal after it changes the user, which would clear it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if c.User.UID != os.Getuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(c.User.UID), Gid: uint32(c.User.GID)}
	}

	p := &process{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal comes when the forking thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.pid = cmd.Process.Pid
	return p, nil
}

// A process signals its descendants one by one, because each of PostgreSQL's
// leaves the process group.
type process struct {
	pid     int
	done    chan struct{}
	err     error
	stopped []int        // parents first
	unguard func() error // set while frozen
}

func (p *process) Done() <-chan struct{} { return p.done }

func (p *process) Err() error { return p.err }

func (p *process) Freeze() (err error) {
	select {
	case <-p.done:
		return ErrExited
	default:
	}
	p.stopped = stopTree(p.pid)
	pids := make([]string, len(p.stopped))
	for i, pid := range p.stopped {
		pids[i] = strconv.Itoa(pid)
	}
	// The death signal reaches only the first process, and stopped children would not notice it go.
	p.unguard, err = OnExit(`shift; kill -KILL "$@"`, pids...)
	return err
}

func (p *process) Thaw() error { return p.release(unix.SIGCONT) }

func (p *process) Kill() error {
	select {
	case <-p.done: // its id may be another's by now
		p.stopped = p.stopped[min(1, len(p.stopped)):]
	default:
		p.stopped = stopTree(p.pid) // so that none sees another die and tidies up
	}
	pids := p.stopped
	err := p.release(unix.SIGKILL)
	<-p.done
	for _, pid := range pids {
		awaitState(pid, "ZX")
	}
	removeSharedMemory(p.pid)
	return err
}

// release sends the stopped processes the signal that ends their stop.
func (p *process) release(sig unix.Signal) (err error) {
	for _, pid := range p.stopped {
		_ = unix.Kill(pid, sig) // fails only for one that is gone
	}
	if p.unguard != nil {
		err = p.unguard()
	}
	p.stopped, p.unguard = nil, nil
	return err
}

// stopTree stops a process and its descendants. A stopped parent can neither fork
// nor reap, so the list is complete and its ids are not reused.
func stopTree(root int) []int {
	var tree []int
	for level := []int{root}; len(level) > 0; level = childrenOf(level) {
		for _, pid := range level {
			_ = unix.Kill(pid, unix.SIGSTOP) // fails only for one that is gone
		}
		for _, pid := range level {
			awaitState(pid, "TZX")
		}
		tree = append(tree, level...)
	}
	return tree
}

func childrenOf(parents []int) []int {
	wanted := map[string]bool{}
	for _, pid := range parents {
		wanted[strconv.Itoa(pid)] = true
	}
	var children []int
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if _, parent := stat(dir); wanted[parent] {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			children = append(children, pid)
		}
	}
	return children
}

// awaitState waits until every thread of the process is gone or in one of the
// states. It gives up on a thread that is stuck in the kernel, as the parent of a
// vfork is, since that runs none of the server's code either.
func awaitState(pid int, states string) {
	deadline := time.Now().Add(10 * time.Second)
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		for time.Now().Before(deadline) {
			if state, _ := stat(thread); strings.Contains(states, state) {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}

// stat reads a process's or thread's folder in /proc. One that is gone has state X.
func stat(dir string) (state, parent string) {
	data, _ := os.ReadFile(dir + "/stat")
	line := string(data)
	fields := strings.Fields(line[strings.LastIndex(line, ")")+1:]) // after the name, which may hold anything
	if len(fields) < 2 {
		return "X", ""
	}
	return fields[0], fields[1]
}

// removeSharedMemory frees the System V segments that a dead process made and
// nobody uses. A killed PostgreSQL leaves one, and a machine has only 4,096.
func removeSharedMemory(creator int) {
	table, _ := os.ReadFile("/proc/sysvipc/shm")
	for line := range strings.Lines(string(table)) {
		var key, id, mode, size, pid, lastPID, attached int
		_, err := fmt.Sscan(line, &key, &id, &mode, &size, &pid, &lastPID, &attached)
		if err == nil && pid == creator && attached == 0 {
			_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
		}
	}
}

// probePort reports whether a server could bind the port. It does not listen, since
// a child forked meanwhile would keep the listener open until its exec.
func probePort(port int) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
}
