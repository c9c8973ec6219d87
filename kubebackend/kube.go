// Package kubebackend keeps anylock's claims in Kubernetes Lease objects. Importing it
// registers the URL schemes kubernetes:// and k8s://.
//
// It is a driver for casbackend. A record is an annotation of a Lease, and its version is the
// Lease's resourceVersion. The Lease's spec shows the holder to kubectl, and to client-go's
// leader election, so that the two exclude each other.
package kubebackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/httpclock"
)

// maxRecord leaves room for the rest in the 256 KiB that an object's annotations may have.
const maxRecord = 250_000

var namespaceShape = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// New returns a backend on the Leases of a Kubernetes namespace, which must exist.
//
// It makes connections of its own from config. The QPS and RateLimiter of config do not apply,
// since a renewal that is held back can cost a lock.
func New(config *rest.Config, namespace string) backend.Backend {
	config = rest.CopyConfig(config)
	return newBackend(config.Host, namespace, func() *rest.Config { return rest.CopyConfig(config) })
}

func newBackend(host, namespace string, config func() *rest.Config) backend.Backend {
	d := &dialer{namespace: namespace, config: config}
	host = host[strings.LastIndex(host, "@")+1:]
	return casbackend.Dial(d.dial, casbackend.Config{
		Name:      "kubernetes://" + strings.TrimPrefix(host, "https://") + "/" + namespace,
		Caveats:   []backend.Caveat{backend.ServerClock},
		MaxAgeLag: httpclock.MaxAgeLag,
		MaxBytes:  maxRecord,
	})
}

// loginGrace is how long a login that has worked may be refused before that counts as final. A
// server refuses good ones while its identity provider is out of reach.
const loginGrace = 30 * time.Second

type dialer struct {
	namespace string
	config    func() *rest.Config

	proven       atomic.Bool               // a connection has had every privilege
	refusedSince atomic.Pointer[time.Time] // nil unless the last login was refused
}

func (d *dialer) dial(ctx context.Context) (casbackend.Conn, error) {
	if err := checkNamespace(d.namespace); err != nil {
		return nil, err
	}
	c, err := connect(d.config(), d.namespace)
	if err != nil {
		return nil, err
	}
	greet := c.prove
	if d.proven.Load() {
		greet = c.tryGet
	}
	if err = greet(ctx); err == nil {
		d.proven.Store(true)
		d.refusedSince.Store(nil)
		return c, nil
	}
	c.Close()
	if refused := errors.Is(err, casbackend.ErrDisconnected); refused {
		now := time.Now()
		d.refusedSince.CompareAndSwap(nil, &now)
		if since := cmp.Or(d.refusedSince.Load(), &now); !d.proven.Load() || now.Sub(*since) > loginGrace {
			return nil, fmt.Errorf("%w: %w", backend.ErrDenied, err)
		}
	}
	return nil, err
}

func checkNamespace(namespace string) error {
	if !namespaceShape.MatchString(namespace) {
		return fmt.Errorf("%w Kubernetes namespace %q: it takes up to 63 of a-z 0-9 and -", backend.ErrInvalid, namespace)
	}
	return nil
}

func init() { backend.Register(open, "kubernetes", "k8s") }

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow("kubeconfig", "context"); err != nil {
		return nil, err
	}
	if strings.ContainsAny(strings.Join(u.Hosts, ","), ",.:") || u.Path != "" || u.User+u.Password != "" {
		return nil, fmt.Errorf("%w URL: write %s://NAMESPACE; the server and the login come from a kubeconfig, or from the pod", backend.ErrInvalid, u.Scheme)
	}
	// Were this taken for a Kubernetes namespace, clients whose contexts differ would not exclude each other.
	if len(u.Hosts) == 0 && u.Namespace != "" && u.Namespace != backend.DefaultNamespace {
		return nil, fmt.Errorf("%[1]w URL: the parameter namespace is anylock's own; for the Kubernetes namespace write %[2]s://%[3]s, and for anylock's write %[2]s://NAMESPACE?namespace=%[3]s",
			backend.ErrInvalid, u.Scheme, u.Namespace)
	}
	load := func() clientcmd.ClientConfig {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath, rules.MigrationRules = u.Params["kubeconfig"], nil
		return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: u.Params["context"]})
	}
	loaded := load()
	first, err := loaded.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("%w URL: this is no pod with a service account, and there is no kubeconfig; set KUBECONFIG, or add ?kubeconfig=FILE", backend.ErrInvalid)
	}
	if err != nil {
		return nil, fmt.Errorf("%w kubeconfig: %w", backend.ErrInvalid, err)
	}
	usual, _, err := loaded.Namespace()
	if err != nil {
		return nil, fmt.Errorf("%w kubeconfig: %w", backend.ErrInvalid, err)
	}
	namespace := cmp.Or(strings.ToLower(strings.Join(u.Hosts, "")), usual)
	if err := checkNamespace(namespace); err != nil {
		return nil, err
	}
	return newBackend(first.Host, namespace, func() *rest.Config {
		// A new login is followed. A switch to another cluster is not, since the locks are in this one.
		config, err := load().ClientConfig()
		if err != nil || config.Host != first.Host {
			config = rest.CopyConfig(first)
		}
		config.Dial = u.Dial
		return config
	}), nil
}
