package s3backend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
)

const (
	// probe is an object that stays, for each client to try the server's conditions on. No
	// namespace's folder has a dot.
	probe     = "anylock.probe"
	probeText = "anylock tests the server's conditional writes on this object.\n"
	wrongETag = `"00000000000000000000000000000000"`
)

func (b *bucket) ping(ctx context.Context) error {
	_, err := b.get(ctx, b.path(probe))
	return err
}

// prove refuses a server that ignores a condition, and finds a missing privilege now.
func (b *bucket) prove(ctx context.Context) error {
	if err := b.findCredentials(ctx); err != nil {
		return err
	}
	path := b.path(probe)
	_, err := b.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &b.Bucket, Prefix: &path})
	if codeOf(err) == "NoSuchKey" {
		return fmt.Errorf("%w endpoint: it leads into a bucket; leave the bucket's name out of it", backend.ErrInvalid)
	}
	if err != nil {
		return b.explain(err)
	}
	if err := b.proveWrite(ctx, path); err != nil {
		return err
	}
	put := func(path, version string) error {
		_, err := b.put(ctx, path, []byte(probeText), version)
		return err
	}
	const noLocks, noDeletes = "so it cannot keep locks", "so idle locks cannot be deleted safely; to leave them, add delete=off to the URL"
	proofs := []func() error{
		func() error { return mustFail(put(path, ""), "If-None-Match on a write, "+noLocks) },
		func() error { return mustFail(put(path, wrongETag), "If-Match on a write, "+noLocks) },
	}
	if err := kit.Each(len(proofs), func(i int) error { return proofs[i]() }); err != nil || b.NoDelete {
		return err
	}
	if err := mustFail(b.delete(ctx, path, wrongETag), "If-Match on a delete, "+noDeletes); err != nil {
		return err
	}
	missing := path + "-" + rand.Text()
	err = put(missing, wrongETag)
	if err == nil {
		_, _ = b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Bucket, Key: &missing}) // the refusal matters more
	}
	return mustFail(err, "If-Match on a missing object, "+noDeletes)
}

// findCredentials tells credentials that are missing from a provider that fails for now. With none
// configured, the SDK ends at the metadata service of EC2, which it finds disabled or cannot dial.
func (b *bucket) findCredentials(ctx context.Context) error {
	source := b.client.Options().Credentials
	if source == nil || aws.IsCredentialsProvider(source, aws.AnonymousCredentials{}) {
		return nil
	}
	_, err := source.Retrieve(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	answer, answered := errors.AsType[*smithyhttp.ResponseError](err)
	busy := answered && (answer.HTTPStatusCode() == http.StatusTooManyRequests || answer.HTTPStatusCode() >= http.StatusInternalServerError)
	if busy || !aws.IsCredentialsProvider(source, (*ec2rolecreds.Provider)(nil)) {
		return fmt.Errorf("get the AWS credentials: %w", err)
	}
	return fmt.Errorf("%w: the AWS SDK finds no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE: %w", backend.ErrDenied, err)
}

// proveWrite leaves the probe in place, and sees that a condition which holds lets a write through.
func (b *bucket) proveWrite(ctx context.Context, path string) error {
	before, err := b.get(ctx, path)
	if err != nil {
		return err
	}
	written, refusal := b.put(ctx, path, []byte(probeText), before.Version)
	if refusal == nil && before.Version == "" { // so If-Match has yet to be tried
		before.Version = written
		_, refusal = b.put(ctx, path, []byte(probeText), written)
	}
	if !errors.Is(refusal, casbackend.ErrConflict) {
		return refusal
	}
	after, err := b.get(ctx, path)
	switch {
	case err != nil:
		return err
	case after.Version == before.Version && codeOf(refusal) == "PreconditionFailed":
		return fmt.Errorf("%w server: it refuses a write whose condition holds, so it cannot keep locks", backend.ErrInvalid)
	case after.Version == "":
		return errors.New("another client is writing " + path)
	default:
		return nil
	}
}

// mustFail takes the outcome of a request whose condition is false.
func mustFail(err error, ignored string) error {
	switch {
	case errors.Is(err, casbackend.ErrConflict):
		return nil
	case err == nil || codeOf(err) == "NotImplemented":
		return fmt.Errorf("%w server: it does not enforce %s", backend.ErrInvalid, ignored)
	default:
		return err
	}
}

// absent reports whether err says that a setting is not there, or that the server has none of its kind.
func absent(err error) bool {
	return codeOf(err) != "" && slices.Contains([]int{http.StatusNotFound, http.StatusNotImplemented}, responseOf(err).StatusCode)
}

func (b *bucket) Check(ctx context.Context) (warnings []backend.Warning, _ error) {
	versioning, versioningErr := b.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: &b.Bucket})
	lifecycle, lifecycleErr := b.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: &b.Bucket})
	for _, err := range []error{versioningErr, lifecycleErr} {
		switch {
		case codeOf(err) == "AccessDenied":
			return []backend.Warning{{
				Problem: "this login may not read the bucket's versioning and lifecycle rules",
				Fix:     "run the check once with s3:GetBucketVersioning and s3:GetLifecycleConfiguration",
			}}, nil
		case err != nil && !absent(err):
			return nil, b.explain(err)
		}
	}
	if versioningErr == nil && versioning.Status == types.BucketVersioningStatusEnabled {
		warnings = append(warnings, backend.Warning{
			Problem: "the bucket has versioning, so it keeps every write of every lock",
			Fix:     "use a bucket without it, or expire noncurrent versions with a lifecycle rule",
		})
	}
	if lifecycleErr != nil {
		return warnings, nil
	}
	for _, rule := range lifecycle.Rules {
		if b.expiredBy(rule) {
			warnings = append(warnings, backend.Warning{
				Problem: fmt.Sprintf("the lifecycle rule %q deletes objects where the locks are, and so Once marks and long holds", aws.ToString(rule.ID)),
				Fix:     "keep the locks under a prefix that no rule expires",
			})
		}
	}
	return warnings, nil
}

func (b *bucket) expiredBy(rule types.LifecycleRule) bool {
	if rule.Status != types.ExpirationStatusEnabled || rule.Expiration == nil || rule.Expiration.Days == nil && rule.Expiration.Date == nil {
		return false
	}
	if rule.Filter == nil {
		return true
	}
	theirs, ours := aws.ToString(rule.Filter.Prefix), b.path("")
	// With no prefix of its own, the backend cannot tell a namespace's folder from any other.
	overlaps := strings.HasPrefix(ours, theirs) || ours != "" && strings.HasPrefix(theirs, ours)
	return rule.Filter.Tag == nil && rule.Filter.And == nil && overlaps
}
