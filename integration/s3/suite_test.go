//go:build slow

package s3_test

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/s3backend"
)

func TestS3(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, servers.S3, servers.Options{})
		raw := driver(d)
		return conformance.Store{
			URL: d.URL, Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart,
			Traces: func(ctx context.Context, namespace string) ([]string, error) { return objects(ctx, raw, namespace+"/") },
		}
	})
}

func driver(d *servers.Deployment) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: new("http://" + d.Nodes[0].Addr), UsePathStyle: true, Region: "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider(servers.S3Key, servers.S3Secret, ""),
	})
}

func objects(ctx context.Context, raw *s3.Client, prefix string) (keys []string, _ error) {
	list, err := raw.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: new(servers.S3Bucket), Prefix: &prefix})
	if err != nil {
		return nil, err
	}
	for _, object := range list.Contents {
		keys = append(keys, *object.Key)
	}
	return keys, nil
}
