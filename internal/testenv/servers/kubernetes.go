package servers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
)

// KubernetesNamespace is where a Kubernetes deployment's URL leads. Its Role anylock has the
// least that locks need.
const KubernetesNamespace = "locks"

const (
	leaseRole = `{"metadata": {"name": "anylock"}, "rules": [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
		"verbs": ["get", "list", "watch", "create", "patch", "delete"]}]}`
	leaseBinding = `{"metadata": {"name": "anylock"}, "roleRef": {"kind": "Role", "name": "anylock"},
		"subjects": [{"kind": "User", "name": "locker"}]}`
)

// Kubernetes starts a kube-apiserver, which is its one Node, and an etcd for it. It always has
// TLS. The users admin, locker and stranger have their names for tokens. The URL is locker's.
func Kubernetes(ctx context.Context, o Options) (*Deployment, error) {
	o.TLS = true
	return deploy(o, func(d *Deployment) error {
		etcd, err := d.newEtcdForKubernetes()
		if err != nil {
			return err
		}
		n, err := d.newNode("kubernetes", "kube-apiserver")
		if err != nil {
			return err
		}
		d.Nodes = []*Node{n}
		n.args = append([]string{
			"--etcd-servers=http://" + etcd.Addr, "--bind-address=" + loopback, "--secure-port=" + port(n.Addr),
			"--advertise-address=" + loopback, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
			"--tls-cert-file=" + d.path("server.crt"), "--tls-private-key-file=" + d.path("server.key"),
			"--client-ca-file=" + d.CAFile, "--token-auth-file=" + n.path("tokens.csv"), "--authorization-mode=RBAC",
			"--service-account-issuer=anylock", "--service-account-key-file=" + d.path("server.crt"),
			"--service-account-signing-key-file=" + d.path("server.key"),
		}, o.Args...)
		n.ready = func(ctx context.Context) error {
			_, err := d.AskKubernetes(ctx, http.MethodGet, "/readyz", "")
			return err
		}
		n.secure = d.admitLocker

		lockerConfig := d.path("locker.kubeconfig")
		d.AdminConfig = d.path("admin.kubeconfig")
		d.URL = "kubernetes://" + KubernetesNamespace + "?kubeconfig=" + url.QueryEscape(lockerConfig)
		if err := errors.Join(
			n.write("tokens.csv", "admin,admin,1,system:masters", "locker,locker,2", "stranger,stranger,3"),
			os.WriteFile(lockerConfig, d.Kubeconfig("token: locker"), 0o600),
			os.WriteFile(d.AdminConfig, d.Kubeconfig("token: admin"), 0o600),
		); err != nil {
			return err
		}
		return d.Start(ctx)
	})
}

func (d *Deployment) newEtcdForKubernetes() (*Node, error) {
	n, err := d.newNode("etcd", "etcd")
	if err != nil {
		return nil, err
	}
	peer, err := d.reserve()
	n.args = []string{
		"--data-dir=" + n.DataFolder(), "--logger=zap", "--listen-client-urls=http://" + n.Addr, "--advertise-client-urls=http://" + n.Addr,
		"--listen-peer-urls=http://" + peer, "--initial-advertise-peer-urls=http://" + peer, "--initial-cluster=default=http://" + peer,
	}
	n.ready = func(ctx context.Context) error {
		return n.expectHTTP(ctx, `"health":"true"`, "http://"+n.Addr+"/health", nil)
	}
	return n, err
}

func (d *Deployment) admitLocker(ctx context.Context) error {
	const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/" + KubernetesNamespace
	for _, object := range [][2]string{
		{"/api/v1/namespaces", `{"metadata": {"name": "` + KubernetesNamespace + `"}}`},
		{rbac + "/roles", leaseRole},
		{rbac + "/rolebindings", leaseBinding},
	} {
		if _, err := d.AskKubernetes(ctx, http.MethodPost, object[0], object[1]); err != nil {
			return err
		}
	}
	return poll(ctx, func(ctx context.Context) error {
		_, err := d.askKubernetesAs(ctx, "locker", http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/"+KubernetesNamespace+"/leases", "")
		return err
	})
}

// Kubeconfig returns a kubeconfig whose user has the given YAML fields, as in "token: admin".
func (d *Deployment) Kubeconfig(user string) []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {%s}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %s}}]
`, d.Nodes[0].Addr, d.CAFile, user, KubernetesNamespace)
}

// AskKubernetes sends JSON to the API server as its administrator.
func (d *Deployment) AskKubernetes(ctx context.Context, method, path, body string) ([]byte, error) {
	return d.askKubernetesAs(ctx, "admin", method, path, body)
}

func (d *Deployment) askKubernetesAs(ctx context.Context, token, method, path, body string) ([]byte, error) {
	n := d.Nodes[0]
	header := http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	return n.askHTTP(ctx, method, "https://"+n.Addr+path, header, []byte(body))
}
