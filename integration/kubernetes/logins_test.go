//go:build slow

package kubernetes_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

// as returns a URL whose kubeconfig has the given user.
func (c cluster) as(t *testing.T, namespace, user string) string {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	locktest.Must(t, os.WriteFile(file, c.Kubeconfig(user), 0o600))
	return "k8s://" + namespace + "?kubeconfig=" + file
}

// admits waits until url can lock. A role takes a moment to come into force.
func admits(t *testing.T, url string) {
	locktest.Eventually(t, "the login works", func() bool { return locktest.Open(t, url).Ping(t.Context()) == nil })
}

func (c cluster) logins(t *testing.T) {
	locktest.Lock(t, locktest.Open(t, c.URL), "logins")
	locktest.Busy(t, locktest.Open(t, c.as(t, "", "token: locker")), "logins") // in the context's namespace

	c.kubectl(t, "create", "rolebinding", "certificate", "--role=anylock", "--user=anylock-client")
	certified := c.as(t, "", fmt.Sprintf("client-certificate: %q, client-key: %q", c.CertFile, c.KeyFile))
	admits(t, certified)
	locktest.Busy(t, locktest.Open(t, certified), "logins")

	locktest.Refused(t, c.as(t, "", "token: s3cret"), anylock.ErrDenied, "401")
	locktest.Refused(t, c.as(t, "mistyped", "token: admin"), anylock.ErrInvalid, `"mistyped"`, "does not exist")
	locktest.Refused(t, c.as(t, "", "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: no-such-plugin}"), anylock.ErrInvalid, "no-such-plugin")
	locktest.Refused(t, c.URL+"&context=other", anylock.ErrInvalid, `"other"`)
	locktest.Refused(t, "kubernetes://?namespace=shop&kubeconfig=/nowhere", anylock.ErrInvalid, "kubernetes://shop")
	locktest.Refused(t, "kubernetes://locks?kubeconfig=/nowhere", anylock.ErrInvalid, "/nowhere")
}

// A plugin may wait for a login in a browser, and client-go gives it no context.
func (c cluster) pluginHangs(t *testing.T) {
	waiting := filepath.Join(t.TempDir(), "waiting")
	url := c.as(t, "", fmt.Sprintf(`exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: sh, args: [-c, 'touch $0; while [ -e $0 ]; do sleep 0.1; done', %q]}`, waiting))
	client, err := anylock.Open(t.Context(), url)
	locktest.Must(t, err)
	locktest.WantError(t, client.Ping(t.Context()), anylock.ErrUnavailable)
	_, err = os.Stat(waiting)
	locktest.Must(t, err)

	var closed atomic.Bool
	go func() {
		_ = client.Close()
		closed.Store(true)
	}()
	locktest.Eventually(t, "Close returns", closed.Load)
}

func (c cluster) leastRole(t *testing.T) {
	verbs := []string{"get", "list", "watch", "create", "patch", "delete"}
	for i, lacking := range verbs {
		namespace := "without-" + lacking
		rbac := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace
		c.post(t, "/api/v1/namespaces", `{"metadata": {"name": "`+namespace+`"}}`)
		c.post(t, rbac+"/roles", `{"metadata": {"name": "r"}, "rules": [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
			"verbs": ["`+strings.Join(slices.Concat(verbs[:i], verbs[i+1:]), `","`)+`"]}]}`)
		c.post(t, rbac+"/rolebindings", `{"metadata": {"name": "r"}, "roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "User", "name": "stranger"}]}`)
		url := c.as(t, namespace, "token: stranger")
		locktest.Eventually(t, "the role is in force", func() bool {
			err := locktest.Open(t, url).Ping(t.Context())
			return err == nil || strings.Contains(err.Error(), "cannot "+lacking)
		})
		locktest.Refused(t, url, anylock.ErrDenied, "cannot "+lacking)
	}
}

const (
	// inPod is set for the process that plays a pod.
	inPod = "ANYLOCK_TEST_POD"
	// mountAccount puts the folder $0 where a pod has its service account.
	mountAccount = `mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
		ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@"`
)

func TestMain(m *testing.M) {
	if os.Getenv(inPod) == "" {
		os.Exit(m.Run())
	}
	client, err := anylock.Open(context.Background(), "kubernetes://?ttl=6s")
	if err == nil {
		err = client.Do(context.Background(), "pod", func(ctx context.Context, _ anylock.Lease) error {
			<-ctx.Done()
			return nil
		})
	}
	fmt.Fprintln(os.Stderr, "the pod has ended:", err)
	os.Exit(1)
}

// inAPod rotates the token of a process that holds a lock, as the kubelet does, and then revokes the old one.
func (c cluster) inAPod(t *testing.T) {
	account := t.TempDir()
	write := func(name, content string) {
		locktest.Must(t, os.WriteFile(filepath.Join(account, name), []byte(content), 0o600))
	}
	issue := func(secret string) string {
		c.kubectl(t, "create", "secret", "generic", secret)
		token := c.kubectl(t, "create", "token", "pod", "--bound-object-kind=Secret", "--bound-object-name="+secret)
		write("token", token)
		return c.as(t, "", "token: "+token)
	}
	c.kubectl(t, "create", "serviceaccount", "pod")
	c.kubectl(t, "create", "rolebinding", "pod", "--role=anylock", "--serviceaccount=locks:pod")
	ca, err := os.ReadFile(c.CAFile)
	locktest.Must(t, err)
	write("ca.crt", string(ca))
	write("namespace", "locks")
	withOld := issue("old")
	admits(t, withOld)

	self, err := os.Executable()
	locktest.Must(t, err)
	host, port, _ := net.SplitHostPort(c.Nodes[0].Addr)
	pod := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--mount", "sh", "-c", mountAccount, account, self)
	pod.Env = []string{inPod + "=1", "PATH=" + os.Getenv("PATH"), "HOME=" + account, "KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	pod.Stderr = os.Stderr
	locktest.Must(t, pod.Start())
	t.Cleanup(func() { _ = pod.Wait() })
	observer := locktest.Open(t, c.URL)
	locktest.Eventually(t, "the pod holds", func() bool { return len(locktest.Inspect(t, observer, "pod")) == 1 })
	waiter := locktest.Queue(t, observer, "pod")

	issue("new")
	c.kubectl(t, "delete", "secret", "old")
	locktest.Eventually(t, "the old token is refused", func() bool {
		client := locktest.Open(t, withOld)
		defer client.Close()
		return client.Ping(t.Context()) != nil
	})
	until := locktest.Inspect(t, observer, "pod")[0].Expires
	locktest.Eventually(t, "the pod has renewed with the new one", func() bool {
		locktest.Waiting(t, waiter)
		return locktest.Inspect(t, observer, "pod")[0].Expires.Sub(until).Seconds() > 6
	})
}
