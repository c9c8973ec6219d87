package s3backend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/httpclock"
	"github.com/anylock/anylock/internal/sockets"
)

// bucket is reached through a client with connections of its own.
type bucket struct {
	Config
	client       *s3.Client
	closeSockets func()
}

// connect sends nothing.
func connect(options s3.Options, c Config) *bucket {
	b := &bucket{Config: c, closeSockets: func() {}}
	options.ExpressCredentials = nil // a new client would take it from the user's
	b.client = s3.New(options, func(o *s3.Options) {
		o.Retryer, o.RetryMaxAttempts, o.Logger = aws.NopRetryer{}, 0, logging.Nop{}
		// Many servers other than Amazon's refuse the newer checksums.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		if usual, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
			o.HTTPClient = usual.WithTransportOptions(func(t *http.Transport) {
				t.DialContext, b.closeSockets = sockets.Group(t.DialContext)
				t.MaxIdleConnsPerHost = t.MaxIdleConns
			})
		}
	})
	return b
}

func (b *bucket) Close() { b.closeSockets() }

// get reads an object as a record.
func (b *bucket) get(ctx context.Context, path string) (casbackend.Record, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Bucket, Key: &path})
	if codeOf(err) == "NoSuchKey" {
		now, err := httpclock.Now(responseOf(err).Header)
		return casbackend.Record{Counter: now.UnixMilli()}, err
	}
	if err != nil {
		return casbackend.Record{}, b.explain(err)
	}
	defer object.Body.Close()
	value, err := io.ReadAll(object.Body)
	if err != nil {
		return casbackend.Record{}, err
	}
	now, err := httpclock.Now(awsmiddleware.GetRawResponse(object.ResultMetadata).(*smithyhttp.Response).Header)
	if err != nil {
		return casbackend.Record{}, err
	}
	version, err := versionOf(object.ETag)
	return casbackend.Record{Value: value, Version: version, Age: httpclock.Age(aws.ToTime(object.LastModified), now), Counter: now.UnixMilli()}, err
}

// put writes an object if it has version or, if that is empty, does not exist.
func (b *bucket) put(ctx context.Context, path string, value []byte, version string) (string, error) {
	input := &s3.PutObjectInput{Bucket: &b.Bucket, Key: &path, Body: bytes.NewReader(value), IfMatch: &version, ContentType: new("text/plain")}
	if version == "" {
		input.IfMatch, input.IfNoneMatch = nil, new("*")
	}
	written, err := b.client.PutObject(ctx, input)
	if err != nil {
		return "", b.explain(err)
	}
	return versionOf(written.ETag)
}

func (b *bucket) delete(ctx context.Context, path, version string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Bucket, Key: &path, IfMatch: &version})
	return b.explain(err)
}

func versionOf(etag *string) (string, error) {
	if aws.ToString(etag) == "" {
		return "", errors.New("the server has given no ETag")
	}
	return *etag, nil
}

// codeOf returns S3's name for a failure, or "".
func codeOf(err error) string {
	if failure, ok := errors.AsType[smithy.APIError](err); ok {
		return failure.ErrorCode()
	}
	return ""
}

// responseOf needs an error that has a code.
func responseOf(err error) *smithyhttp.Response {
	failure, _ := errors.AsType[*smithyhttp.ResponseError](err)
	return failure.Response
}

// explain marks conflicts, and the failures that time cannot mend.
func (b *bucket) explain(err error) error {
	switch codeOf(err) {
	case "":
		if err != nil && kit.IsCertificateError(err) {
			return kit.CertificateDenied(err)
		}
		if errors.Is(err, http.ErrSchemeMismatch) {
			return fmt.Errorf("%w endpoint: its server has no TLS; write http://", backend.ErrInvalid)
		}
		return err
	case "PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey":
		return fmt.Errorf("%w: %w", casbackend.ErrConflict, err)
	case "NoSuchBucket":
		return fmt.Errorf("%w bucket %q: it does not exist", backend.ErrInvalid, b.Bucket)
	case "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException":
		region := responseOf(err).Header.Get("X-Amz-Bucket-Region")
		return fmt.Errorf("%w region=%s: the bucket %q is in %s: %w", backend.ErrInvalid, b.client.Options().Region, b.Bucket, cmp.Or(region, "another"), err)
	case "NotImplemented", "InvalidBucketName", "KeyTooLongError", "InvalidRequest":
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	case "AccessDenied", "AllAccessDisabled", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "AccountProblem":
		return fmt.Errorf("%w: %s: %w", backend.ErrDenied, codeOf(err), err)
	default:
		return err
	}
}
