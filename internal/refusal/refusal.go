// Package refusal recognises the ways in which a store refuses a request.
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

// InQuarantine reports whether err is a backend.QuarantineError.
func InQuarantine(err error) bool {
	_, is := errors.AsType[*backend.QuarantineError](err)
	return is
}

// DespiteQuarantine returns err unless it is a quarantine's, for a call that needs only an answer.
func DespiteQuarantine(err error) error {
	if InQuarantine(err) {
		return nil
	}
	return err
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
