package redisbackend

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// serverError is an error that a script caught and returned as text.
type serverError string

func (e serverError) Error() string { return string(e) }

// RedisError makes it a [redis.Error].
func (serverError) RedisError() {}

// refusals are the words of a server's errors that trying again will not mend.
var refusals = []struct {
	words string
	is    error
	fix   string
}{
	{"NOAUTH", backend.ErrDenied, "the server wants a password"},
	{"WRONGPASS", backend.ErrDenied, "check the user name and password"},
	{"ERR invalid password", backend.ErrDenied, "check the password"},
	{"ERR AUTH", backend.ErrDenied, "leave out the password"},
	{"DENIED", backend.ErrDenied, "the server is in protected mode"},
	{"NOPERM", backend.ErrDenied, "grant it with ACL SETUSER"},
	{"user executing the script", backend.ErrDenied, "grant it with ACL SETUSER"},
	{"ACL failure in script", backend.ErrDenied, "grant it with ACL SETUSER"},
	{"DB index is out of range", backend.ErrInvalid, "name a database that the server has"},
	{"cluster support disabled", backend.ErrInvalid, "this is not a Cluster: use redis:// for one server, or redis+sentinel:// behind Sentinel"},
	{"in cluster mode", backend.ErrInvalid, "this is a Cluster: use redis+cluster://"},
	{"CROSSSLOT", backend.ErrInvalid, "this is a Cluster: use redis+cluster://"},
	{"MOVED ", backend.ErrInvalid, "this is a Cluster: use redis+cluster://"},
	{"unknown command 'sentinel'", backend.ErrInvalid, "this is not a Sentinel: list the sentinels, or use redis://"},
	{"unknown command", backend.ErrInvalid, "if this is a Sentinel, use redis+sentinel://"},
}

// ordinary are the words of refusals that say nothing against the server that gave them.
var ordinary = []string{"NOSCRIPT", "NOMARKER", "OOM ", "WRONGTYPE", "ASK ", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "BUSY "}

// isRefusal reports whether err is a server's answer.
func isRefusal(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func unlessRefusal(err error) error {
	if err == nil || isRefusal(err) {
		return nil
	}
	return err
}

// mayBeDemoted reports whether err may come from a server that is no longer the primary.
// Each kind has its own words for that: READONLY with or without ERR before it, REDIRECT,
// MASTERDOWN, DISABLE, and any of them inside a script's error. So every refusal counts that
// is not known to mean something else.
func mayBeDemoted(err error) bool {
	if err == nil || !isRefusal(err) || backend.IsPermanent(explain(err)) {
		return false
	}
	return !slices.ContainsFunc(ordinary, func(words string) bool { return strings.Contains(err.Error(), words) })
}

// mayBeReplaced reports whether err is a reason to ask who the primary is.
func mayBeReplaced(err error) bool { return unlessRefusal(err) != nil || mayBeDemoted(err) }

// explain makes an error of the driver's definite, where it is.
func explain(err error) error {
	if err == nil || backend.IsPermanent(err) {
		return err
	}
	if errors.Is(err, kit.ErrNotSent) {
		return kit.NotSent(definite(err))
	}
	return definite(err)
}

func definite(err error) error {
	if errors.Is(err, redis.Nil) {
		// No command here has a nil reply but the question to a Sentinel.
		return fmt.Errorf("%w: the sentinels know no primary of that name: check master_name", backend.ErrInvalid)
	}
	if reply, ok := errors.AsType[redis.Error](err); ok {
		// The arguments that a server quotes may include a password.
		text, _, _ := strings.Cut(reply.Error(), ", with args beginning")
		if problem, ok := strings.CutPrefix(text, "INVALID "); ok {
			return fmt.Errorf("%w: %s", backend.ErrInvalid, problem)
		}
		for _, r := range refusals {
			if strings.Contains(text, r.words) {
				return fmt.Errorf("%w: %s (%s)", r.is, text, r.fix)
			}
		}
	}
	if kit.IsCertificateError(err) {
		return kit.CertificateDenied(err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fmt.Errorf("%w: %w (the server does not speak TLS)", backend.ErrInvalid, err)
	}
	return err
}
