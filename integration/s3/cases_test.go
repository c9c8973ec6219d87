//go:build slow

package s3_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/s3backend"
)

func TestS3DataLost(t *testing.T) {
	locktest.DataLost(t, testenv.Start(t, servers.S3, servers.Options{}))
}

// through returns d's URL by way of a proxy, which calls change on each request and signs it again.
func through(t *testing.T, d *servers.Deployment, change func(*http.Request)) string {
	server := &url.URL{Scheme: "http", Host: d.Nodes[0].Addr}
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(server)
		change(r.Out)
		key := aws.Credentials{AccessKeyID: servers.S3Key, SecretAccessKey: servers.S3Secret}
		_ = signer.NewSigner().SignHTTP(r.In.Context(), key, r.Out, r.Out.Header.Get("X-Amz-Content-Sha256"), "s3", "us-east-1", time.Now(),
			func(o *signer.SignerOptions) { o.DisableURIPathEscaping = true })
	}})
	t.Cleanup(proxy.Close)
	return strings.Replace(d.URL, url.QueryEscape(server.String()), proxy.URL, 1)
}

func TestOneServer(t *testing.T) {
	d := testenv.Start(t, servers.S3, servers.Options{})
	raw := driver(d)
	stored := func(prefix string) []string {
		keys, err := objects(t.Context(), raw, prefix)
		locktest.Must(t, err)
		return keys
	}

	t.Run("FullQueue", func(t *testing.T) {
		if taken := locktest.FullQueue(t, d.URL); taken != 500 {
			t.Errorf("a name took %d claims", taken)
		}
	})
	t.Run("ShortLivedClients", func(t *testing.T) {
		t.Parallel()
		locktest.ShortLivedClients(t, d.URL, func() []string { return stored("brief/") })
	})
	t.Run("OwnClient", func(t *testing.T) {
		c := locktest.Over(t, s3backend.New(raw, s3backend.Config{Bucket: servers.S3Bucket, Prefix: "/a/b/"}))
		locktest.Lock(t, c, "orders:42")
		locktest.Busy(t, locktest.Open(t, strings.Replace(d.URL, "?", "/a/b?", 1)), "orders:42")
		locktest.Lock(t, locktest.Open(t, d.URL), "orders:42")
		if got := strings.Join(stored("a/"), " "); got != "a/b/anylock.probe a/b/anylock/queue=orders=3A42" {
			t.Errorf("the bucket has %s", got)
		}
		if warnings := locktest.Warnings(t, c); warnings != "" {
			t.Errorf("a sound bucket has the warnings %s", warnings)
		}
	})
	t.Run("Refusals", func(t *testing.T) {
		locktest.Refused(t, strings.Replace(d.URL, "@locks", "@mistyped", 1), anylock.ErrInvalid, `"mistyped"`, "does not exist")
		locktest.Refused(t, strings.Replace(d.URL, servers.S3Secret+"@", "s3cret@", 1), anylock.ErrDenied)
		locktest.Refused(t, d.URL+"&region=eu-west-1", anylock.ErrInvalid, "region=")
		locktest.Refused(t, d.URL+"/locks", anylock.ErrInvalid, "leads into a bucket")
		locktest.Refused(t, strings.Replace(d.URL, "=http", "=https", 1), anylock.ErrInvalid, "no TLS")
		locktest.Refused(t, strings.Replace(d.URL, "@locks", "@locks--usw2-az1--x-s3", 1), anylock.ErrInvalid, "directory bucket")
		locktest.Refused(t, "s3://localhost:9000/locks", anylock.ErrInvalid, "endpoint=")
		locktest.Refused(t, "s3://locks?endpoint=localhost:9000", anylock.ErrInvalid, "https://")
	})
	t.Run("CredentialsComeLate", func(t *testing.T) {
		var asked atomic.Int32
		options := raw.Options()
		options.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			if asked.Add(1) == 1 {
				return aws.Credentials{}, errors.New("sts: 503 Service Unavailable")
			}
			return raw.Options().Credentials.Retrieve(ctx)
		})
		locktest.Lock(t, locktest.Over(t, s3backend.New(s3.New(options), s3backend.Config{Bucket: servers.S3Bucket})), "late")
	})
	t.Run("IgnoredConditions", func(t *testing.T) {
		for ignored, says := range map[[2]string]string{
			{http.MethodPut, "If-None-Match"}: "If-None-Match on a write",
			{http.MethodPut, "If-Match"}:      "If-Match on a write",
			{http.MethodDelete, "If-Match"}:   "delete=off",
		} {
			locktest.Refused(t, through(t, d, func(r *http.Request) {
				if r.Method == ignored[0] {
					r.Header.Del(ignored[1])
				}
			}), anylock.ErrInvalid, says)
		}
		neverMatches := strings.Replace(through(t, d, func(r *http.Request) {
			if etag := r.Header.Get("If-Match"); etag != "" {
				r.Header.Set("If-Match", `"other"`)
			}
		}), "?", "/new?", 1)
		for range 2 { // the first makes the probe
			locktest.Refused(t, neverMatches, anylock.ErrInvalid, "whose condition holds")
		}
	})
	t.Run("TombstoneOfADeadClient", func(t *testing.T) {
		t.Parallel()
		start := time.Now()
		_, err := raw.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(servers.S3Bucket), Key: new("anylock/queue=buried"), Body: strings.NewReader("deleting X")})
		locktest.Must(t, err)
		locktest.Lock(t, locktest.Open(t, d.URL), "buried")
		if took := time.Since(start); took < 2*time.Second {
			t.Errorf("the tombstone was written over after %v, when its delete could still come", took)
		}
	})
	// The manual's figures for the bill.
	t.Run("Requests", func(t *testing.T) {
		t.Parallel()
		const window = 20 * time.Second
		var mu sync.Mutex
		counts := map[string]int{}
		counted := func(who string) *anylock.Client {
			return locktest.Open(t, through(t, d, func(r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				counts[who+" "+r.Method]++
			}), anylock.WithNamespace("counted"))
		}
		locktest.Lock(t, counted("holder"), "alone")
		locktest.Lock(t, locktest.Open(t, d.URL, anylock.WithNamespace("counted")), "wanted")
		locktest.Queue(t, counted("waiter"), "wanted")
		time.Sleep(5 * time.Second) // a new waiter polls more often
		mu.Lock()
		clear(counts)
		mu.Unlock()
		time.Sleep(window)
		mu.Lock()
		defer mu.Unlock()
		t.Logf("in %v: %v", window, counts)
		for request, most := range map[string]int{"holder PUT": 5, "holder GET": 0, "waiter PUT": 10, "waiter GET": 27} {
			if counts[request] > most || most > 0 && counts[request] == 0 {
				t.Errorf("%s came %d times in %v", request, counts[request], window)
			}
		}
	})
}

func TestTheSDKsOwnSettings(t *testing.T) {
	d := testenv.Start(t, servers.S3, servers.Options{TLS: true})
	locktest.Lock(t, locktest.Open(t, d.URL), "name")
	withoutCA, _, _ := strings.Cut(d.URL, "&ca=")
	locktest.Refused(t, withoutCA, anylock.ErrDenied, "certificate")

	file := filepath.Join(t.TempDir(), "credentials")
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": "https://" + d.Nodes[0].Addr, "AWS_CA_BUNDLE": d.CAFile,
		"AWS_SHARED_CREDENTIALS_FILE": file, "AWS_CONFIG_FILE": os.DevNull, "AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
	locktest.Refused(t, "s3://locks", anylock.ErrDenied, "finds no credentials")
	locktest.Must(t, os.WriteFile(file, []byte("[default]\naws_access_key_id="+servers.S3Key+"\naws_secret_access_key="+servers.S3Secret), 0o600))
	locktest.Busy(t, locktest.Open(t, "s3://locks"), "name")
}

// This MinIO ignores the condition of a delete.
func TestMinIO(t *testing.T) {
	d := testenv.Start(t, servers.MinIO, servers.Options{})
	locktest.Refused(t, d.URL, anylock.ErrInvalid, "delete=off")

	url := d.URL + "&delete=off"
	c := locktest.Open(t, url)
	l := locktest.Lock(t, c, "name")
	waiter := locktest.Queue(t, locktest.Open(t, url), "name")
	locktest.Must(t, l.Unlock(t.Context()))
	locktest.Granted(t, waiter)
	tick := time.Now()
	for i, want := range []bool{true, false, true} {
		if i == 2 {
			locktest.Must(t, c.Forget(t.Context(), "job"))
		}
		if ran, err := c.Once(t.Context(), "job", tick, func(context.Context, anylock.Lease) error { return nil }); ran != want || err != nil {
			t.Errorf("run %d of Once gave %v, %v", i, ran, err)
		}
	}

	raw, bucket := driver(d), new(servers.S3Bucket)
	_, err := raw.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	locktest.Must(t, err)
	_, err = raw.PutBucketLifecycleConfiguration(t.Context(), &s3.PutBucketLifecycleConfigurationInput{
		Bucket: bucket, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{
			{ID: new("logs"), Status: types.ExpirationStatusEnabled, Filter: &types.LifecycleRuleFilter{Prefix: new("logs/")}, Expiration: &types.LifecycleExpiration{Days: new(int32(1))}},
			{ID: new("all"), Status: types.ExpirationStatusEnabled, Filter: &types.LifecycleRuleFilter{}, Expiration: &types.LifecycleExpiration{Days: new(int32(9))}},
		}},
	})
	locktest.Must(t, err)
	if got := locktest.Warnings(t, c); !strings.Contains(got, "versioning") || !strings.Contains(got, `"all"`) || strings.Contains(got, `"logs"`) {
		t.Errorf("the warnings are %q", got)
	}
}
