package kit

import (
	"crypto/tls"
	"sync"

	"github.com/anylock/anylock/backend"
)

// Secrets are a URL's password and certificates. An adapter asks for them at each dial, and
// so follows their files as those are rotated. While a file is missing, empty or
// invalid, as in the middle of a rotation, they are what it last had.
type Secrets struct {
	url    backend.URL
	secure bool

	mu       sync.Mutex
	password string
	tls      *tls.Config
}

// NewSecrets fails if the files cannot be used now. secure is as for [backend.URL.TLS].
func NewSecrets(u *backend.URL, secure bool) (*Secrets, error) {
	config, err := u.TLS(secure)
	if err != nil {
		return nil, err
	}
	return &Secrets{url: *u, secure: secure, password: u.Password, tls: config}, nil
}

// Password returns the password, which may be empty.
func (s *Secrets) Password() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if password, err := s.url.CurrentPassword(); err == nil {
		s.password = password
	}
	return s.password
}

// TLS returns a configuration that the caller may change, or nil if TLS is off.
func (s *Secrets) TLS() *tls.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	if config, err := s.url.TLS(s.secure); err == nil {
		s.tls = config
	}
	return s.tls.Clone()
}
