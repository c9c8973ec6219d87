// Package natsbackend keeps anylock's claims in a key-value bucket of NATS JetStream. Importing
// it registers the URL schemes nats:// and natss://, which insists on TLS.
//
// It is a driver for casbackend. A record is a key, and its version is the key's revision. NATS
// can lose a write that it has acknowledged, so the backend has a quarantine.
package natsbackend

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/sockets"
)

// defaultBucket is made if it is missing. Any other bucket must exist, so that a mistyped
// name gives an error, and not locks that exclude nobody.
const defaultBucket = "anylock"

var (
	bucketShape = regexp.MustCompile(`^[\w-]{1,200}$`)
	loginInURL  = regexp.MustCompile(`^(?:\w+://)?(.*@)?`)
)

// New returns a backend on a bucket of nc's servers. With an empty name it is the bucket
// anylock, which is made if it is missing.
//
// The backend makes a connection of its own with nc's options, because nc reconnects unseen,
// and a new server may have forgotten locks. It never uses or closes nc.
func New(nc *nats.Conn, bucket string) backend.Backend {
	bucket = cmp.Or(bucket, defaultBucket)
	options := nc.Opts
	options.Servers = withDiscovered(options, nc.DiscoveredServers(), options.Secure || nc.TLSRequired())
	return newBackend("nats://"+kit.ClientName(nc)+"/"+bucket, bucket, nil, func() nats.Options { return options })
}

// withDiscovered returns the servers of options, and those that its connection has learnt of.
// The driver tells only their addresses. It gives them the login of the URL, and the name
// that it expects in a certificate, behind the scenes.
func withDiscovered(options nats.Options, discovered []string, secure bool) []string {
	servers := slices.Clone(options.Servers)
	if options.Url != "" {
		servers = append(servers, options.Url)
	}
	var login string
	if len(servers) > 0 {
		login = loginInURL.FindStringSubmatch(servers[0])[1]
	}
	hasServerName := options.TLSConfig != nil && options.TLSConfig.ServerName != ""
	for _, server := range discovered {
		scheme, addr, _ := strings.Cut(server, "://")
		if _, err := netip.ParseAddrPort(addr); err == nil && secure && !hasServerName {
			continue // its certificate is unlikely to name an IP address
		}
		servers = append(servers, scheme+"://"+login+addr)
	}
	return servers
}

func newBackend(name, bucket string, dial sockets.Dial, options func() nats.Options) backend.Backend {
	var turn atomic.Uint32
	turn.Store(rand.Uint32())
	return casbackend.Dial(
		func(ctx context.Context) (casbackend.Conn, error) {
			// Each dial starts with the next server, since the last may be cut off from the rest.
			o := options()
			first := turn.Add(1) % uint32(max(len(o.Servers), 1))
			o.Servers, o.NoRandomize = slices.Concat(o.Servers[first:], o.Servers[:first]), true
			return connect(ctx, o, dial, bucket)
		},
		casbackend.Config{Name: name, Caveats: []backend.Caveat{backend.ServerClock}, MaxAgeLag: 100 * time.Millisecond, Forgets: true},
	)
}

func init() { backend.Register(open, "nats", "natss") }

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow("creds", "ca", "cert", "key"); err != nil {
		return nil, err
	}
	bucket := cmp.Or(strings.TrimPrefix(u.Path, "/"), defaultBucket)
	if err := checkBucketName(bucket); err != nil {
		return nil, err
	}
	secrets, err := kit.NewSecrets(u, u.Scheme == "natss")
	if err != nil {
		return nil, err
	}
	base := nats.GetDefaultOptions()
	base.Name, base.Servers, base.SkipHostLookup = "anylock", u.Addrs("4222"), true
	if file := u.Params["creds"]; file != "" {
		err := nats.UserCredentials(file)(&base)
		if err == nil {
			_, err = base.SignatureCB(nil) // to find a file that has no key
		}
		if err != nil {
			return nil, fmt.Errorf("%w URL: creds: %w", backend.ErrInvalid, err)
		}
	}
	name := backend.URL{Scheme: u.Scheme, Hosts: u.Hosts, Path: "/" + bucket}.String()
	return newBackend(name, bucket, u.Dial, func() nats.Options {
		options := base
		options.TLSConfig = secrets.TLS()
		options.Secure = options.TLSConfig != nil
		if password := secrets.Password(); u.User != "" && password != "" {
			options.User, options.Password = u.User, password
		} else {
			options.Token = cmp.Or(u.User, password)
		}
		return options
	}), nil
}

func checkBucketName(bucket string) error {
	if !bucketShape.MatchString(bucket) {
		return fmt.Errorf("%w bucket %q: its name may have only letters, digits, - and _", backend.ErrInvalid, bucket)
	}
	return nil
}
