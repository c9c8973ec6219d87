//go:build slow

package kubernetes_test

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/kubebackend"
)

const leases = "/apis/coordination.k8s.io/v1/namespaces/" + servers.KubernetesNamespace + "/leases"

func TestKubernetes(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, servers.Kubernetes, servers.Options{})
		return conformance.Store{
			URL: d.URL, Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart,
			Traces: func(ctx context.Context, namespace string) ([]string, error) { return traces(ctx, d, namespace) },
		}
	})
}

func traces(ctx context.Context, d *servers.Deployment, namespace string) (names []string, _ error) {
	reply, err := d.AskKubernetes(ctx, http.MethodGet, leases, "")
	if err != nil {
		return nil, err
	}
	var list struct{ Items []lease }
	err = json.Unmarshal(reply, &list)
	for _, l := range list.Items {
		if l.Metadata.Annotations["anylock/namespace"] == namespace {
			names = append(names, l.Metadata.Name)
		}
	}
	return names, err
}

type lease struct {
	Metadata struct {
		Name                string
		Labels, Annotations map[string]string
	}
	Spec struct{ HolderIdentity string }
}
