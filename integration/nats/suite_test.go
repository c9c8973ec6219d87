//go:build slow

package nats_test

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/natsbackend"
)

func TestNATS(t *testing.T) { runSuite(t, servers.NATS) }

func TestNATSCluster(t *testing.T) { runSuite(t, servers.NATSCluster) }

func runSuite(t *testing.T, start servers.Start) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, start, servers.Options{})
		return conformance.Store{
			URL: d.URL, Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart,
			Traces: func(ctx context.Context, namespace string) ([]string, error) { return traces(ctx, d, namespace) },
			Forget: func(ctx context.Context) error {
				if len(d.Nodes) == 1 {
					return d.RestartEmpty(ctx)
				}
				// A cluster takes seconds to start.
				return withStream(ctx, d, func(stream jetstream.Stream) error { return stream.Purge(ctx) })
			},
		}
	})
}

func withStream(ctx context.Context, d *servers.Deployment, f func(jetstream.Stream) error) error {
	nc, err := d.Nodes[0].ConnectNATS()
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	stream, err := js.Stream(ctx, "KV_anylock")
	if err != nil {
		return err
	}
	return f(stream)
}

func traces(ctx context.Context, d *servers.Deployment, namespace string) (subjects []string, err error) {
	err = withStream(ctx, d, func(stream jetstream.Stream) error {
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter("$KV.anylock.*."+namespace+".*"))
		if err == nil {
			subjects = slices.Collect(maps.Keys(info.State.Subjects))
		}
		return err
	})
	return subjects, err
}
