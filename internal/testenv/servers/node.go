package servers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
)

const loopback = "127.0.0.1"

// ErrExited means that a server ended by itself.
var ErrExited = errors.New("exited")

// A Node is one server. Its methods may be called from any goroutine, and do
// nothing when it is already in the state that they ask for.
type Node struct {
	// Addr is where clients reach the node. It stays the same across restarts.
	Addr string

	d       *Deployment
	server  string // see Command.Server
	dir     string
	program string
	args    []string
	setup   func(context.Context) error // fills an empty data folder; may be nil
	ready   func(context.Context) error
	booted  func(context.Context) error // for Boot, where listening comes too early; may be nil
	secure  func(context.Context) error // turns on authentication or replication in new data, once it serves; may be nil

	isolated, replicationCut atomic.Bool

	mu     sync.Mutex
	proc   Process // nil while down
	filled bool    // setup has run on the data folder
	frozen bool
}

// newNode adds a node that is down, with a port and a folder.
func (d *Deployment) newNode(server, program string) (*Node, error) {
	addr, err := d.reserve()
	if err != nil {
		return nil, err
	}
	n := &Node{Addr: addr, d: d, server: server, program: program}
	n.dir = filepath.Join(d.dir, fmt.Sprintf("%s%d", server, len(d.all)))
	d.all = append(d.all, n)
	return n, os.MkdirAll(n.DataFolder(), 0o700)
}

// String names the node in errors and logs.
func (n *Node) String() string { return n.server + " at " + n.Addr }

func (n *Node) path(name string) string { return filepath.Join(n.dir, name) }

// DataFolder returns where the node keeps its data.
func (n *Node) DataFolder() string { return n.path("data") }

// write writes one of the node's files, a line for each argument.
func (n *Node) write(name string, lines ...string) error {
	return os.WriteFile(n.path(name), []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

// Start starts the node on its old port and data, and waits until it serves. A
// member of a cluster serves only while a majority is up.
func (n *Node) Start(ctx context.Context) error {
	proc, fresh, err := n.boot(ctx)
	if err == nil {
		err = poll(ctx, func(ctx context.Context) error {
			select {
			case <-proc.Done():
				return errors.Join(ErrExited, proc.Err())
			default:
				return n.ready(ctx)
			}
		})
	}
	if err == nil && fresh && n.secure != nil {
		err = n.secure(ctx)
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", n, err)
	}
	return nil
}

// Boot is Start for a member that cannot serve yet, and has no password to set. It waits
// only until the node listens.
func (n *Node) Boot(ctx context.Context) error {
	if _, _, err := n.boot(ctx); err != nil {
		return err
	}
	if n.booted != nil {
		return poll(ctx, n.booted)
	}
	return poll(ctx, n.listens)
}

// boot launches the node if it is down, and reports whether its data was empty.
func (n *Node) boot(ctx context.Context) (_ Process, fresh bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proc != nil {
		return n.proc, false, nil
	}
	fresh = !n.filled
	if fresh && n.setup != nil {
		if err := n.setup(ctx); err != nil {
			return nil, false, err
		}
	}
	n.filled = true
	n.proc, err = n.launch(ctx, n.program, n.args...)
	return n.proc, fresh, err
}

func (n *Node) launch(ctx context.Context, program string, args ...string) (Process, error) {
	user, err := serverUser()
	if err != nil {
		return nil, err
	}
	if err := user.own(n.d.dir, n.dir); err != nil {
		return nil, err
	}
	return n.d.opts.Launcher.Launch(ctx, Command{
		Server: n.server, Program: program, Args: args,
		Root: n.d.dir, Dir: n.dir, Log: n.path("log"), User: user,
	})
}

// run runs one of the server's tools to its end.
func (n *Node) run(ctx context.Context, program string, args ...string) error {
	proc, err := n.launch(ctx, program, args...)
	if err != nil {
		return err
	}
	select {
	case <-proc.Done():
		err = proc.Err()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err = errors.Join(err, proc.Kill()); err != nil {
		return fmt.Errorf("%s: %w", program, err)
	}
	return nil
}

// Freeze stops the node where it stands. Its connections stay open, and silent.
func (n *Node) Freeze() error { return n.setFrozen(true, Process.Freeze) }

// Thaw lets a frozen node go on.
func (n *Node) Thaw() error { return n.setFrozen(false, Process.Thaw) }

func (n *Node) setFrozen(frozen bool, change func(Process) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proc == nil || n.frozen == frozen {
		return nil
	}
	if err := change(n.proc); err != nil {
		return fmt.Errorf("%s: %w", n, err)
	}
	n.frozen = frozen
	return nil
}

// Kill ends the node as kill -9 does, frozen or not, and waits until it is gone.
func (n *Node) Kill() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proc == nil {
		return nil
	}
	if err := n.proc.Kill(); err != nil {
		return fmt.Errorf("kill %s: %w", n, err)
	}
	n.proc, n.frozen = nil, false
	return nil
}

// Wipe empties the data of a node that is down. A wiped member of an etcd or Redis
// cluster has lost its identity too, and does not rejoin.
func (n *Node) Wipe() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proc != nil {
		return fmt.Errorf("wipe %s: kill it first", n)
	}
	n.filled = false
	if err := os.RemoveAll(n.DataFolder()); err != nil {
		return err
	}
	return os.Mkdir(n.DataFolder(), 0o700)
}

// answers reports whether the node is up and thawed.
func (n *Node) answers() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.proc != nil && !n.frozen
}

// dial connects as a client would. The connection shares the context's deadline.
func (n *Node) dial(ctx context.Context) (net.Conn, error) {
	conn, err := n.dialPlain(ctx)
	if err != nil || n.d.tls == nil {
		return conn, err
	}
	return tls.Client(conn, n.d.tls), nil
}

func (n *Node) dialPlain(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.Addr)
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (n *Node) listens(ctx context.Context) error {
	conn, err := n.dialPlain(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (n *Node) logTail() string {
	const size = 3000
	f, err := os.Open(n.path("log"))
	if err != nil {
		return "(no log)"
	}
	defer f.Close()
	_, _ = f.Seek(-size, io.SeekEnd) // fails on a shorter log, which is then read whole
	tail, _ := io.ReadAll(f)
	return strings.TrimSpace(string(tail))
}

func port(addr string) string { return strings.TrimPrefix(addr, loopback+":") }
