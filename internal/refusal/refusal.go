// Package refusal recognises the failures that trying again cannot mend.
package refusal

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/anylock/anylock/backend"
)

// Permanent reports whether err matches ErrDenied or ErrInvalid.
func Permanent(err error) bool {
	return errors.Is(err, backend.ErrDenied) || errors.Is(err, backend.ErrInvalid)
}

// gRPC and go-redis keep only the text of a failed handshake, not its type.
var certificate = regexp.MustCompile(`x509: |tls: (.*certificate|handshake failure)`)

// OfCertificate reports whether either side of a TLS handshake refused the other.
func OfCertificate(err error) bool { return certificate.MatchString(err.Error()) }

// Certificate makes ErrDenied of such a refusal. It says where to look, since Java
// calls a missing client certificate just a handshake failure.
func Certificate(err error) error {
	return fmt.Errorf("%w: %w (check both sides' certificates and TLS settings)", backend.ErrDenied, err)
}
