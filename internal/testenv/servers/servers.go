// Package servers starts real, throw-away lock stores on loopback, and freezes,
// kills and restarts them. They die with the process that started them.
//
// It compiles everywhere and works on Linux.
package servers

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Options change a deployment. The zero value asks for a durable server with
// neither TLS nor authentication.
type Options struct {
	// TLS makes the server refuse clients that do not use it.
	TLS bool
	// ClientCerts makes it demand a client certificate too, and implies TLS.
	ClientCerts bool
	// User and Password are what the server demands, if Password is set. The user
	// may do everything. Without a User it is the store's usual administrator.
	User, Password string
	// Volatile turns off Redis's persistence, which otherwise syncs every write.
	Volatile bool
	// Fresh leaves Redis or NATS as it has just started, and so in quarantine.
	Fresh bool
	// Args are extra flags for each node that holds data. For ZooKeeper they are
	// -D properties and lines of zoo.cfg.
	Args []string
	// Launcher runs the servers' programs. Nil runs those installed on this machine.
	Launcher Launcher
}

// A Start starts one kind of deployment and waits until it serves. The context
// bounds only that wait.
type Start func(ctx context.Context, o Options) (*Deployment, error)

// A Deployment is the set of servers behind one anylock URL.
type Deployment struct {
	// URL opens the deployment, with its credentials and certificates.
	URL string
	// Nodes are the servers that hold data.
	Nodes []*Node
	// Sentinels watch the Nodes of a Sentinel deployment.
	Sentinels []*Node
	// Pooler stands in front of the node of a PgBouncer deployment.
	Pooler *Node
	// DirectURL opens that node without the Pooler.
	DirectURL string
	// AdminConfig is the kubeconfig of a Kubernetes deployment's administrator.
	AdminConfig string
	// CAFile, CertFile and KeyFile are the PEM files of the authority and of a
	// client. They are set with Options.TLS.
	CAFile, CertFile, KeyFile string

	opts         Options
	dir          string
	tls          *tls.Config
	all          []*Node
	leader       func(context.Context) (*Node, error) // one attempt; nil if the store has no leader
	settled      func(context.Context) error          // what the nodes must agree on, once each serves
	partition    func() error                         // makes the links match the nodes' isolation; nil if there are none
	partitioning sync.Mutex
	promoted     atomic.Pointer[Node] // where the URL leads, if its address can move
	flavor       *flavor              // of MySQL or MariaDB nodes
	cleanup      []func() error
	closed       sync.Once
}

// deploy runs build on an empty deployment, and leaves nothing behind if it fails.
func deploy(o Options, build func(d *Deployment) error) (*Deployment, error) {
	if o.User != "" && o.Password == "" {
		return nil, fmt.Errorf("servers: user %q has no password", o.User)
	}
	o.TLS = o.TLS || o.ClientCerts
	o.Launcher = cmp.Or[Launcher](o.Launcher, native{})
	d := &Deployment{opts: o}
	err := d.prepare()
	if err == nil {
		err = build(d)
	}
	if err != nil {
		err = fmt.Errorf("servers: %w\n%s", err, d.Logs())
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// prepare makes the folder and the certificates that the nodes share.
func (d *Deployment) prepare() (err error) {
	if d.dir, err = os.MkdirTemp("", "anylock-"); err != nil {
		return err
	}
	d.cleanup = append(d.cleanup, func() error { return os.RemoveAll(d.dir) })
	// The pause lets dying servers finish their last writes.
	cancel, err := OnExit(`sleep 1; rm -rf "$1"`, d.dir)
	if err != nil {
		return err
	}
	d.cleanup = append(d.cleanup, cancel)
	if d.opts.TLS {
		return d.issueCertificates()
	}
	return nil
}

// start starts the nodes together, since a member of a cluster serves only once its peers do.
func start(ctx context.Context, nodes ...*Node) error {
	return each(nodes, func(n *Node) error { return n.Start(ctx) })
}

func each(nodes []*Node, f func(*Node) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = f(n) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Freeze freezes every running server.
func (d *Deployment) Freeze() error { return each(d.all, (*Node).Freeze) }

// Thaw thaws every frozen server.
func (d *Deployment) Thaw() error { return each(d.all, (*Node).Thaw) }

// Kill kills every server, as kill -9 does.
func (d *Deployment) Kill() error { return each(d.all, (*Node).Kill) }

// Start starts the servers that are down and waits until the deployment serves.
func (d *Deployment) Start(ctx context.Context) error {
	if err := start(ctx, d.all...); err != nil || d.settled == nil {
		return err
	}
	return poll(ctx, d.settled)
}

// Restart kills every server and starts it again on the same ports and data.
func (d *Deployment) Restart(ctx context.Context) error {
	if err := d.Kill(); err != nil {
		return err
	}
	return d.Start(ctx)
}

// RestartEmpty is Restart with no data.
func (d *Deployment) RestartEmpty(ctx context.Context) error {
	if err := errors.Join(d.Kill(), each(d.all, (*Node).Wipe)); err != nil {
		return err
	}
	return d.Start(ctx)
}

// TLSConfig returns what a driver's client needs to connect, or nil without TLS.
func (d *Deployment) TLSConfig() *tls.Config { return d.tls.Clone() }

// Logs returns the end of each server's log.
func (d *Deployment) Logs() string {
	var b strings.Builder
	for _, n := range d.all {
		fmt.Fprintf(&b, "--- %s\n%s\n", n, n.logTail())
	}
	return b.String()
}

// Close kills the servers and removes their files. It may be called twice.
func (d *Deployment) Close() (err error) {
	d.closed.Do(func() {
		err = d.Kill()
		for _, f := range slices.Backward(d.cleanup) {
			err = errors.Join(err, f())
		}
	})
	return err
}

// setURL sets URL to u with the nodes' addresses and what the options call for.
func (d *Deployment) setURL(u url.URL, nodes ...*Node) {
	addrs := make([]string, len(nodes))
	for i, n := range nodes {
		addrs[i] = n.Addr
	}
	u.Host = strings.Join(addrs, ",")
	if d.opts.Password != "" {
		u.User = url.UserPassword(d.opts.User, d.opts.Password)
	}
	query := u.Query()
	if d.opts.TLS {
		query.Set("ca", d.CAFile)
	}
	if d.opts.ClientCerts {
		query.Set("cert", d.CertFile)
		query.Set("key", d.KeyFile)
	}
	u.RawQuery = query.Encode()
	d.URL = u.String()
}

// ifTLS chooses between two spellings.
func (d *Deployment) ifTLS(secure, plain string) string {
	if d.opts.TLS {
		return secure
	}
	return plain
}

// poll calls try until it succeeds, a server has exited or the context ends.
func poll(ctx context.Context, try func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		err := try(attempt)
		cancel()
		if err == nil || errors.Is(err, ErrExited) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last: %w", context.Cause(ctx), err)
		case <-time.After(25 * time.Millisecond):
		}
	}
}
