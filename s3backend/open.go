package s3backend

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/connstring"
)

func init() { backend.Register(open, "s3") }

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow("endpoint", "region", "delete", "ca", "cert", "key"); err != nil {
		return nil, err
	}
	deletes, given, err := connstring.TakeSwitch(maps.Clone(u.Params), "delete")
	if err != nil {
		return nil, fmt.Errorf("%w URL: %w", backend.ErrInvalid, err)
	}
	c := Config{Bucket: strings.ToLower(strings.Join(u.Hosts, ",")), Prefix: strings.Trim(u.Path, "/"), NoDelete: given && !deletes}
	if err := c.check(); err != nil {
		return nil, err
	}
	client, err := newClient(u)
	if err != nil {
		return nil, err
	}
	return New(client, c), nil
}

// newClient takes from the SDK's usual variables and files whatever the URL leaves out.
func newClient(u *backend.URL) (*s3.Client, error) {
	if (u.User == "") != (u.Password == "") {
		return nil, fmt.Errorf("%w URL: S3 needs an access key and its secret together, or neither", backend.ErrInvalid)
	}
	endpoint := u.Params["endpoint"]
	if e, err := url.Parse(endpoint); endpoint != "" && (err != nil || e.Host == "" || e.User != nil || e.Scheme != "http" && e.Scheme != "https") {
		return nil, fmt.Errorf("%w URL: write the endpoint as https://HOST:PORT or http://HOST:PORT", backend.ErrInvalid)
	}
	secrets, err := kit.NewSecrets(u, false)
	if err != nil {
		return nil, err
	}
	certificates := secrets.TLS()
	if certificates != nil && strings.HasPrefix(strings.ToLower(endpoint), "http:") {
		return nil, fmt.Errorf("%w URL: it has certificates, and an endpoint with no TLS; write https://", backend.ErrInvalid)
	}
	usual, err := config.LoadDefaultConfig(context.Background(),
		config.WithRegion(strings.ToLower(u.Params["region"])), config.WithDefaultRegion("us-east-1"),
		config.WithHTTPClient(awshttp.NewBuildableClient()))
	if err != nil {
		return nil, fmt.Errorf("%w AWS configuration: %w", backend.ErrInvalid, err)
	}
	return s3.NewFromConfig(usual, func(o *s3.Options) {
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		o.UsePathStyle = o.BaseEndpoint != nil
		if u.User != "" {
			o.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				return aws.Credentials{AccessKeyID: u.User, SecretAccessKey: secrets.Password()}, nil
			})
		}
		o.HTTPClient = o.HTTPClient.(*awshttp.BuildableClient).WithTransportOptions(func(t *http.Transport) {
			t.TLSClientConfig = cmp.Or(certificates, t.TLSClientConfig)
			if u.Dial != nil {
				t.DialContext = u.Dial
			}
		})
	}), nil
}
