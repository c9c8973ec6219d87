// Package refusal recognises the failures that trying again cannot mend.
package refusal

import (
	"errors"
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
