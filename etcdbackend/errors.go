package etcdbackend

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// is reports whether err is one of the server's errors in targets.
func is(err error, targets ...error) bool {
	err = rpctypes.Error(err)
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// staleToken reports whether signing in again could mend err.
func staleToken(err error) bool {
	return is(err, rpctypes.ErrUserEmpty, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision)
}

// wrongPassword is the whole cluster's answer, unlike one member's certificate.
func wrongPassword(err error) bool { return is(err, rpctypes.ErrAuthFailed) }

// watchDenied is staleToken for a watch, of whose refusal only the text is kept.
// Older servers give every such refusal as a lack of permission.
func watchDenied(err error) bool {
	causes := []error{rpctypes.ErrUserEmpty, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrPermissionDenied}
	return slices.ContainsFunc(causes, func(cause error) bool { return strings.Contains(err.Error(), cause.Error()) })
}

// refused reports whether a transaction certainly did nothing, for a reason that
// may lie with only some of the requests in it.
func refused(err error) bool {
	return is(err, rpctypes.ErrPermissionDenied, rpctypes.ErrLeaseNotFound, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge)
}

// explain makes err definite if trying again cannot mend it.
func explain(err error) error {
	if err == nil {
		return nil
	}
	// gRPC keeps only the text of a failed handshake.
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	cause := rpctypes.Error(err)
	switch {
	case is(err, rpctypes.ErrUserEmpty):
		return fmt.Errorf("%w: the server wants a user name and password: %w", backend.ErrDenied, cause)
	case is(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("%w: the user's role needs readwrite on the namespace's prefix: %w", backend.ErrDenied, cause)
	case is(err, rpctypes.ErrAuthFailed):
		return fmt.Errorf("%w: %w", backend.ErrDenied, cause)
	case kit.IsCertificateError(err):
		return kit.CertificateDenied(cause)
	case says("does not look like a TLS handshake"):
		return fmt.Errorf("%w: the server does not speak TLS; use etcd:// without ca, cert or key: %w", backend.ErrInvalid, cause)
	case status.Code(err) == codes.Unimplemented, says("server preface") && says("frame too large"):
		return fmt.Errorf("%w: this is not the client port of an etcd server: %w", backend.ErrInvalid, cause)
	case says("server preface"), says("authentication handshake failed"):
		return fmt.Errorf("the server hung up, as it does if only one side uses TLS: %w", cause)
	}
	return cause
}
