package etcdbackend

import (
	"context"
	"fmt"
	"net"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func init() { backend.Register(open, "etcd", "etcds") }

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow("ca", "cert", "key"); err != nil {
		return nil, err
	}
	if u.Path != "" {
		return nil, fmt.Errorf("%w URL: %s:// takes no path; to start every key with it, write ?namespace=%s", backend.ErrInvalid, u.Scheme, u.Path)
	}
	if (u.User == "") != (u.Password == "") {
		return nil, fmt.Errorf("%w URL: etcd needs a user name and a password together", backend.ErrInvalid)
	}
	secrets, err := kit.NewSecrets(u, u.Scheme == "etcds")
	if err != nil {
		return nil, err
	}

	var options []grpc.DialOption
	if dial := u.Dial; dial != nil {
		options = append(options, grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return dial(ctx, "tcp", addr)
		}))
	}
	addrs := u.Addrs("2379")
	return newStore(cluster{
		endpoints: func() []string { return addrs },
		dial: func(addr string) (*grpc.ClientConn, error) {
			transport := insecure.NewCredentials()
			if config := secrets.TLS(); config != nil {
				transport = credentials.NewTLS(config)
			}
			// With passthrough, a host name is resolved anew at every dial.
			target := url.URL{Scheme: "passthrough", Path: "/" + addr}
			return grpc.NewClient(target.String(), append([]grpc.DialOption{grpc.WithTransportCredentials(transport)}, options...)...)
		},
		user:     u.User,
		password: secrets.Password,
	}), nil
}
