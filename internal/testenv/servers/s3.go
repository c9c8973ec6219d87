package servers

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
)

// The bucket that an S3 deployment has, and the key to it. MinIO has no flag for another.
const (
	S3Bucket = "locks"
	S3Key    = "minioadmin"
	S3Secret = "minioadmin"
)

// S3 starts versitygw, an S3 gateway, over a folder.
func S3(ctx context.Context, o Options) (*Deployment, error) {
	return startS3(ctx, o, "s3", "versitygw", "/health", func(n *Node) ([]string, error) {
		args := []string{"--access", S3Key, "--secret", S3Secret, "--port", n.Addr, "--health", "/health", "--quiet", "--keep-alive"}
		if n.d.opts.TLS {
			args = append(args, "--cert", n.d.path("server.crt"), "--key", n.d.path("server.key"))
		}
		return append(append(args, o.Args...), "posix", n.DataFolder()), nil
	})
}

// MinIO starts a release of MinIO that enforces the conditions of writes, and not those of deletes.
func MinIO(ctx context.Context, o Options) (*Deployment, error) {
	return startS3(ctx, o, "minio", "minio", "/minio/health/cluster", func(n *Node) ([]string, error) {
		console, err := n.d.reserve()
		// Unless it is quiet, it asks its makers for a newer release.
		return []string{"server", "--quiet", "--address", n.Addr, "--console-address", console, n.DataFolder()}, err
	})
}

func startS3(ctx context.Context, o Options, server, program, health string, args func(*Node) ([]string, error)) (*Deployment, error) {
	// The SDK, here and in child processes, must look for no cloud.
	if err := os.Setenv("AWS_EC2_METADATA_DISABLED", "true"); err != nil {
		return nil, err
	}
	return deploy(o, func(d *Deployment) error {
		n, err := d.newNode(server, program)
		if err != nil {
			return err
		}
		if n.args, err = args(n); err != nil {
			return err
		}
		d.Nodes = []*Node{n}
		endpoint := d.ifTLS("https://", "http://") + n.Addr
		n.setup = func(context.Context) error { return os.Mkdir(filepath.Join(n.DataFolder(), S3Bucket), 0o700) }
		n.ready = func(ctx context.Context) error { return n.expectHTTP(ctx, "", endpoint+health, nil) }
		u := url.URL{Scheme: "s3", User: url.UserPassword(S3Key, S3Secret), Host: S3Bucket, RawQuery: "endpoint=" + url.QueryEscape(endpoint)}
		if d.opts.TLS {
			u.RawQuery += "&ca=" + url.QueryEscape(d.CAFile)
		}
		d.URL = u.String()
		return d.Start(ctx)
	})
}
