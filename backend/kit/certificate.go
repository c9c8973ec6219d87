package kit

import (
	"fmt"
	"regexp"

	"github.com/anylock/anylock/backend"
)

// gRPC and go-redis keep only the text of a failed handshake, not its type.
var certificateError = regexp.MustCompile(`x509: |tls: (.*certificate|handshake failure)`)

// IsCertificateError reports whether either side of a TLS handshake refused the other.
func IsCertificateError(err error) bool { return certificateError.MatchString(err.Error()) }

// CertificateDenied makes ErrDenied of such an error. It says where to look, since
// Java calls a missing client certificate just a handshake failure.
func CertificateDenied(err error) error {
	return fmt.Errorf("%w: %w (check both sides' certificates and TLS settings)", backend.ErrDenied, err)
}
