package zkbackend

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/connstring"
	"github.com/anylock/anylock/internal/ordered"
)

// maxSessionTimeout keeps the driver's 32-bit count of milliseconds from overflowing.
const maxSessionTimeout = 24 * time.Hour

func init() { backend.Register(open, "zk", "zookeeper", "zks") }

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow("session_timeout", "acl", "ca", "cert", "key"); err != nil {
		return nil, err
	}
	for _, part := range strings.Split(u.Path, "/")[1:] {
		if part == "" || escape(part) != part {
			return nil, fmt.Errorf("%w URL: %q is not a ZooKeeper path", backend.ErrInvalid, u.Path)
		}
	}
	timeout, err := sessionTimeout(u)
	if err != nil {
		return nil, err
	}
	private, err := hasUserACL(u)
	if err != nil {
		return nil, err
	}
	secrets, err := kit.NewSecrets(u, u.Scheme == "zks")
	if err != nil {
		return nil, err
	}

	addrs := u.Addrs("2181")
	slices.Sort(addrs)
	name := "zk://" + strings.Join(addrs, ",") + u.Path
	e := &ensemble{
		addrs: addrs, dial: u.Dial, asked: timeout, rollback: ordered.NewRollbackDetector("zxid"),
		tls: secrets.TLS, login: newLogin(u.User, secrets.Password),
	}
	acl := fixedACL(nil)
	if private {
		acl = e.login.userACL
	}
	return newStore(name, u.Path, e.start(), acl, e.rollback), nil
}

// sessionTimeout is by default twice the TTL. Only a little over half of it can be
// proven to lie ahead, and that should cover a lease.
func sessionTimeout(u *backend.URL) (time.Duration, error) {
	written, given := u.Params["session_timeout"]
	if !given {
		return 2 * min(max(u.TTL, time.Second), maxSessionTimeout/2), nil
	}
	timeout, err := connstring.Duration(written)
	if err != nil || timeout < 100*time.Millisecond || timeout > maxSessionTimeout {
		return 0, fmt.Errorf("%w URL: session_timeout=%q is not a duration between 100ms and 24h", backend.ErrInvalid, written)
	}
	return timeout.Truncate(time.Millisecond), nil
}

// hasUserACL reports whether a user's nodes are kept to that user. The server accepts any password, and
// only an ACL tells a wrong one from the right one.
func hasUserACL(u *backend.URL) (bool, error) {
	if (u.User == "") != (u.Password == "") || strings.Contains(u.User, ":") {
		return false, fmt.Errorf("%w URL: ZooKeeper needs a user name, without a colon, and a password together", backend.ErrInvalid)
	}
	written, given := u.Params["acl"]
	switch choice := strings.ToLower(written); {
	case choice == "open", !given && u.User == "":
		return false, nil
	case (choice == "user" || !given) && u.User != "":
		return true, nil
	}
	return false, fmt.Errorf("%w URL: acl=%q is neither open nor, with a user name and password, user", backend.ErrInvalid, written)
}
