// Package s3backend keeps anylock's claims in a bucket of Amazon S3, or of another server with
// its conditional writes. Importing it registers the URL scheme s3://.
//
// It is a driver for casbackend. A record is an object, and its version is the object's ETag.
// S3 announces nothing, so waiters poll.
package s3backend

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/httpclock"
)

// Config says where in S3 the locks are.
type Config struct {
	// Bucket must exist.
	Bucket string
	// Prefix is the folder of every object, and may be empty.
	Prefix string
	// NoDelete leaves the small object of each name that has been used. It is for a server
	// that has conditional writes, and no conditional deletes.
	NoDelete bool
}

// maxPrefix leaves room for the longest namespace and name in a key of 1,024 bytes.
const maxPrefix = 120

var bucketShape = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{1,254}$`)

func (c Config) check() error {
	if !bucketShape.MatchString(c.Bucket) {
		return fmt.Errorf("%w bucket %q: write its name, as in s3://BUCKET/PREFIX?endpoint=https://HOST:PORT", backend.ErrInvalid, c.Bucket)
	}
	if strings.HasSuffix(c.Bucket, "--x-s3") {
		return fmt.Errorf("%w bucket %q: a directory bucket cannot list by a part of a name; use a general purpose bucket", backend.ErrInvalid, c.Bucket)
	}
	if len(c.Prefix) > maxPrefix {
		return fmt.Errorf("%w prefix: it has more than %d bytes", backend.ErrInvalid, maxPrefix)
	}
	return nil
}

// New returns a backend on a bucket that client can reach.
//
// It makes a client of its own with client's options, but without retries: a conditional write
// that is sent twice would conflict with itself.
func New(client *s3.Client, c Config) backend.Backend {
	options := client.Options()
	c.Prefix = strings.Trim(c.Prefix, "/")
	var proven atomic.Bool
	dial := func(ctx context.Context) (casbackend.Conn, error) {
		if err := c.check(); err != nil {
			return nil, err
		}
		b := connect(options, c)
		greet := b.prove
		if proven.Load() {
			greet = b.ping
		}
		if err := greet(ctx); err != nil {
			b.Close()
			return nil, err
		}
		proven.Store(true)
		return b, nil
	}
	store := casbackend.Config{
		Name:         strings.TrimSuffix("s3://"+c.Bucket+"/"+c.Prefix, "/"),
		Caveats:      []backend.Caveat{backend.ServerClock},
		MaxAgeLag:    httpclock.MaxAgeLag,
		PollInterval: time.Second,
	}
	if endpoint, err := url.Parse(aws.ToString(options.BaseEndpoint)); err == nil && endpoint.Host != "" {
		store.Name += "?endpoint=" + endpoint.Scheme + "://" + endpoint.Host
	}
	if c.NoDelete {
		store.ScanInterval = -1 // there is nothing to clear away
	}
	return casbackend.Dial(dial, store)
}
