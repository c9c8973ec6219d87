package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/kubebackend"
	_ "github.com/anylock/anylock/natsbackend"
	_ "github.com/anylock/anylock/s3backend"
)

// This file has the stores of casbackend. Each is set beside two of its conditional writes.

// A write changes the record with a version, or makes one if that is empty. It returns the new version.
type write func(ctx context.Context, key, version string) (string, error)

// twoWrites excludes nobody, and so cannot take a hot name.
func twoWrites(write write, close func()) client {
	var versions sync.Map
	suffix := strings.ToLower(rand.Text())
	return client{close: close, lock: func(ctx context.Context, name string) (unlock, error) {
		next := func(ctx context.Context) error {
			last, _ := versions.LoadOrStore(name, "")
			version, err := write(ctx, name+suffix, last.(string))
			versions.Store(name, version)
			return err
		}
		return next, next(ctx)
	}}
}

func connectBareNATS(ctx context.Context, t target) (client, error) {
	nc, err := nats.Connect(t.url)
	if err != nil {
		return client{}, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return client{}, err
	}
	bucket, err := js.KeyValue(ctx, "anylock")
	return twoWrites(func(ctx context.Context, key, version string) (string, error) {
		revision, _ := strconv.ParseUint(version, 10, 64)
		revision, err := bucket.Update(ctx, key, []byte(rand.Text()), revision)
		return strconv.FormatUint(revision, 10), err
	}, nc.Close), err
}

func connectBareS3(_ context.Context, t target) (client, error) {
	bucket := s3.New(s3.Options{
		BaseEndpoint: new("http://" + t.addrs[0]), UsePathStyle: true, Region: "us-east-1",
		Credentials:                credentials.NewStaticCredentialsProvider(servers.S3Key, servers.S3Secret, ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
	})
	return twoWrites(func(ctx context.Context, key, version string) (string, error) {
		input := &s3.PutObjectInput{Bucket: new(servers.S3Bucket), Key: new("bare/" + key), Body: strings.NewReader(rand.Text()), IfMatch: &version}
		if version == "" {
			input.IfMatch, input.IfNoneMatch = nil, new("*")
		}
		written, err := bucket.PutObject(ctx, input)
		if err != nil {
			return "", err
		}
		return *written.ETag, nil
	}, func() {}), nil
}

func kubeConfig(t target) (*rest.Config, error) {
	u, err := backend.ParseURL(t.url)
	if err != nil {
		return nil, err
	}
	return clientcmd.BuildConfigFromFlags("", u.Params["kubeconfig"])
}

func connectBareKubernetes(_ context.Context, t target) (client, error) {
	config, err := kubeConfig(t)
	if err != nil {
		return client{}, err
	}
	server, err := rest.HTTPClientFor(config)
	leases := config.Host + "/apis/coordination.k8s.io/v1/namespaces/" + servers.KubernetesNamespace + "/leases"
	return twoWrites(func(ctx context.Context, key, version string) (string, error) {
		method, address, format := http.MethodPatch, leases+"/"+key, "application/merge-patch+json"
		if version == "" {
			method, address, format = http.MethodPost, leases, "application/json"
		}
		// These are the fields that an election writes.
		body := fmt.Sprintf(`{"metadata": {"name": %q, "resourceVersion": %q}, "spec": {"holderIdentity": %q, "leaseDurationSeconds": 15,
			"acquireTime": %[4]q, "renewTime": %[4]q}}`, key, version, rand.Text(), time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
		request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
		if err != nil {
			return "", err
		}
		request.Header.Set("Content-Type", format)
		response, err := server.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		if response.StatusCode >= http.StatusMultipleChoices {
			return "", errors.New(response.Status)
		}
		var lease struct {
			Metadata struct{ ResourceVersion string }
		}
		err = json.NewDecoder(response.Body).Decode(&lease)
		return lease.Metadata.ResourceVersion, err
	}, func() {}), err
}

// countingOnTheWire is anylock, with a count of the writes that it sends, which each start so.
func countingOnTheWire(start string) library {
	return library{"anylock", ours, func(_ context.Context, t target) (client, error) {
		u, err := backend.ParseURL(t.url)
		if err != nil {
			return client{}, err
		}
		writes := new(atomic.Int64)
		u.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &countingConn{conn, []byte(start), writes}, err
		}
		b, err := backend.Open(u)
		if err != nil {
			return client{}, err
		}
		return counted(b, writes)
	}}
}

type countingConn struct {
	net.Conn
	start  []byte
	writes *atomic.Int64
}

func (c *countingConn) Write(sent []byte) (int, error) {
	c.writes.Add(int64(bytes.Count(sent, c.start)))
	return c.Conn.Write(sent)
}

var countingOnKubernetes = library{"anylock", ours, func(_ context.Context, t target) (client, error) {
	config, err := kubeConfig(t)
	if err != nil {
		return client{}, err
	}
	writes := new(atomic.Int64)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, writes} })
	return counted(kubebackend.New(config, servers.KubernetesNamespace), writes)
}}

type countingTransport struct {
	next   http.RoundTripper
	writes *atomic.Int64
}

func (c countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		c.writes.Add(1)
	}
	return c.next.RoundTrip(r)
}

func counted(b backend.Backend, writes *atomic.Int64) (client, error) {
	locks, err := anylock.New(b)
	c := clientOf(locks)
	c.writes = writes
	return c, err
}
