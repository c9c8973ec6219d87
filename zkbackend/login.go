package zkbackend

import (
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
)

// login is a URL's user, with each password that it has had.
//
// ZooKeeper has no accounts: a node's ACL holds a digest of the password that may use it. So after
// a rotation a client signs in with the old one too, or it could not renew its own claims.
type login struct {
	user    string // empty for none
	current func() string

	mu        sync.Mutex
	passwords []string // only ever appended to
	latest    []string // the one in use, and the one before
	acl       []zk.ACL // of those
}

func newLogin(user string, current func() string) *login {
	l := &login{user: user, current: current}
	l.reread()
	return l
}

// reread takes up a password that has changed.
func (l *login) reread() {
	if l.user == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	password := l.current()
	if len(l.latest) > 0 && l.latest[0] == password {
		return
	}
	if !slices.Contains(l.passwords, password) {
		l.passwords = append(l.passwords, password)
	}
	l.latest, l.acl = append([]string{password}, l.latest[:min(len(l.latest), 1)]...), nil
	for _, password := range l.latest {
		l.acl = append(l.acl, zk.DigestACL(zk.PermAll, l.user, password)...)
	}
}

// after returns what to sign in with next, for a connection that has done so n times, or nil.
func (l *login) after(n int) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n >= len(l.passwords) {
		return nil
	}
	return []byte(l.user + ":" + l.passwords[n])
}

// userACL keeps a node to this user. The last password is in it for clients that have not changed over.
func (l *login) userACL() []zk.ACL {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acl
}
