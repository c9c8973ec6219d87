package natsbackend

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/sockets"
)

// conn is a bucket, reached over one connection that is never made again.
type conn struct {
	nc           *nats.Conn
	closeSockets func()
	bucket       string
	announces    bool // the bucket republishes its writes
	// These are of the server at the other end. nats.go forgets them when the connection closes.
	serverName, serverID string
	clustered            bool
	// subscribing ends when the server refuses a subscription as one too many.
	subscribing context.Context

	failure atomic.Pointer[error] // why the connection was closed, if the server gave a reason
	clock   atomic.Pointer[reading]
}

// connect returns once the bucket has answered and is fit for locks.
func connect(ctx context.Context, options nats.Options, dial sockets.Dial, bucket string) (casbackend.Conn, error) {
	if err := checkBucketName(bucket); err != nil {
		return nil, err
	}
	if dial == nil && options.Dialer != nil {
		dial = options.Dialer.DialContext
	}
	if custom := options.CustomDialer; custom != nil {
		dial = func(_ context.Context, network, addr string) (net.Conn, error) { return custom.Dial(network, addr) }
	}
	c := &conn{bucket: bucket}
	dial, c.closeSockets = sockets.Group(dial)
	defer context.AfterFunc(ctx, c.closeSockets)()

	options.CustomDialer = dialer{dial, options.Timeout}
	options.AllowReconnect, options.RetryOnFailedConnect, options.FlusherTimeout = false, false, 2*time.Second
	options.ConnectedCB, options.DisconnectedCB, options.DisconnectedErrCB, options.ClosedCB = nil, nil, nil, nil
	options.DiscoveredServersCB, options.LameDuckModeHandler = nil, nil
	subscribing, stopSubscribing := context.WithCancel(context.Background())
	c.subscribing = subscribing
	options.AsyncErrorCB = func(nc *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
			stopSubscribing()
			return
		}
		// The server answers a forbidden request only in this way, and its caller would wait for ever.
		c.failure.CompareAndSwap(nil, &err)
		c.closeSockets()
		nc.Close()
	}

	var err error
	if c.nc, err = options.Connect(); err != nil {
		c.closeSockets()
		if errors.Is(err, nats.ErrNoServers) {
			err = fmt.Errorf("%w: connection refused", err) // the one cause that the driver leaves out
		}
		return nil, c.explain(err)
	}
	c.serverName, c.serverID = c.nc.ConnectedServerName(), c.nc.ConnectedServerId()
	cluster := c.nc.ConnectedClusterName()
	c.clustered = cluster != "" && cluster != c.serverName // a lone leaf node takes its own name
	if err := c.openBucket(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

type dialer struct {
	dial    sockets.Dial
	timeout time.Duration
}

func (d dialer) Dial(network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), d.timeout)
	defer cancel()
	return d.dial(ctx, network, addr)
}

func (c *conn) Close() {
	c.closeSockets() // first, since nats.go would wait to flush
	c.nc.Close()
}

// request sends a message, and decodes JetStream's answer into reply.
func (c *conn) request(ctx context.Context, msg *nats.Msg, reply any) error {
	answer, err := c.nc.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return c.explain(err)
	}
	var status struct{ Error *jetstream.APIError }
	if bytes.Contains(answer.Data, []byte(`"error"`)) && json.Unmarshal(answer.Data, &status) == nil && status.Error != nil {
		return c.explain(status.Error)
	}
	if err := json.Unmarshal(answer.Data, reply); err != nil {
		return fmt.Errorf("%w server: something other than JetStream answers on %s", backend.ErrInvalid, msg.Subject)
	}
	return nil
}

// askStream calls JetStream's API on the bucket's stream. Only the stream's leader answers.
func (c *conn) askStream(ctx context.Context, verb string, params map[string]any, reply any) error {
	body, err := json.Marshal(params)
	if err != nil {
		return err
	}
	return c.request(ctx, &nats.Msg{Subject: "$JS.API.STREAM." + verb + ".KV_" + c.bucket, Data: body}, reply)
}

// JetStream's codes that nats.go has no name for.
const (
	codeNoMetaLeader    = 10008
	codeWriteUnderWay   = 10164
	codeMessageTooLarge = 10054
	codePurgeFailed     = 10110
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	failure, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, failure.ErrorCode)
}

// explain marks the failures that time cannot mend, and those that end the connection.
func (c *conn) explain(err error) error {
	if reason := c.failure.Load(); reason != nil {
		err = *reason
	}
	switch {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrPermissionViolation):
		err = fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case kit.IsCertificateError(err):
		err = kit.CertificateDenied(err)
	case errors.Is(err, nats.ErrMaxPayload), errors.Is(err, nats.ErrSecureConnWanted),
		hasCode(err, codeMessageTooLarge, codePurgeFailed, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		err = fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	// A server that is cut off from its cluster says so at once, so the next connection tries another.
	cutOff := errors.Is(err, errNoLeader) || errors.Is(err, nats.ErrNoResponders) || hasCode(err, codeNoMetaLeader)
	// That one will also make a bucket again, or say that it is missing.
	if cutOff || c.nc == nil || c.nc.IsClosed() || hasCode(err, jetstream.JSErrCodeStreamNotFound) {
		return disconnected{err}
	}
	return err
}

// disconnected matches casbackend.ErrDisconnected, and reads as its cause.
type disconnected struct{ error }

func (d disconnected) Unwrap() []error { return []error{d.error, casbackend.ErrDisconnected} }
