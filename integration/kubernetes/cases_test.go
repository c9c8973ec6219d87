//go:build slow

package kubernetes_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/kubebackend"
)

func TestKubernetesDataLost(t *testing.T) {
	locktest.DataLost(t, testenv.Start(t, servers.Kubernetes, servers.Options{}))
}

type cluster struct{ *servers.Deployment }

// TestOneCluster shares a server, since it takes seconds to start. It ends each watch within two seconds.
func TestOneCluster(t *testing.T) {
	c := cluster{testenv.Start(t, servers.Kubernetes, servers.Options{Args: []string{"--min-request-timeout=1"}})}
	t.Run("FullQueue", func(t *testing.T) {
		if taken := locktest.FullQueue(t, c.URL); taken != 500 {
			t.Errorf("a name took %d claims", taken)
		}
	})
	t.Run("TooManyRequests", c.tooManyRequests)
	for name, test := range map[string]func(*testing.T){
		"Kubectl": c.showsHolder, "Election": c.election, "WatchExpires": c.watchExpires,
		"Logins": c.logins, "LeastRole": c.leastRole, "InAPod": c.inAPod, "NotFoundFromAProxy": c.notFoundFromAProxy,
		"OldServer": c.oldServer, "PluginHangs": c.pluginHangs,
		"ShortLivedClients": func(t *testing.T) {
			locktest.ShortLivedClients(t, c.URL, func() []string {
				names, err := traces(t.Context(), c.Deployment, "brief")
				locktest.Must(t, err)
				return names
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// kubectl runs as the administrator, in the namespace of the locks.
func (c cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), servers.Installed("kubectl"), append([]string{"--kubeconfig", c.AdminConfig, "--cache-dir", t.TempDir()}, args...)...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %q: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (c cluster) post(t *testing.T, path, body string) {
	t.Helper()
	_, err := c.AskKubernetes(t.Context(), http.MethodPost, path, body)
	locktest.Must(t, err)
}

// lease returns the zero value for one that is missing.
func (c cluster) lease(t *testing.T, name string) (l lease) {
	reply, _ := c.AskKubernetes(t.Context(), http.MethodGet, leases+"/"+name, "")
	locktest.Must(t, json.Unmarshal(reply, &l))
	return l
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// observed returns a client over the user's own configuration, which shows each answer to see.
func (c cluster) observed(t *testing.T, see func(*http.Response)) *anylock.Client {
	config, err := clientcmd.RESTConfigFromKubeConfig(c.Kubeconfig("token: locker"))
	locktest.Must(t, err)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil {
				see(response)
			}
			return response, err
		})
	})
	return locktest.Over(t, kubebackend.New(config, servers.KubernetesNamespace))
}

func (c cluster) showsHolder(t *testing.T) {
	client := locktest.Open(t, c.URL)
	l := locktest.Lock(t, client, "nightly", anylock.WithOwner("web-1\x1b[2J"))
	if got, want := c.kubectl(t, "get", "lease", "anylock.nightly"), fmt.Sprintf(`web-1\x1b[2J (anylock token %d)`, l.Token()); !strings.Contains(got, want) {
		t.Errorf("kubectl shows %q, without %q", got, want)
	}
	locktest.Must(t, l.Unlock(t.Context()))
	if holder := c.lease(t, "anylock.nightly").Spec.HolderIdentity; holder != "" {
		t.Errorf("a free Lease shows the holder %q", holder)
	}
	if warnings := locktest.Warnings(t, client); warnings != "" {
		t.Errorf("a sound cluster has the warnings %s", warnings)
	}
}

// election meets the leader election of client-go, as kube-scheduler runs it.
func (c cluster) election(t *testing.T) {
	const name, duration = "boss.example.com", 6 * time.Second
	c.post(t, leases, `{"metadata": {"name": "`+name+`", "labels": {"team": "shop"}}}`)
	client := locktest.Open(t, c.URL, anylock.WithNamespace(""))
	ours := locktest.Lock(t, client, name, anylock.WithTTL(9*time.Second))

	scheduler := exec.CommandContext(t.Context(), servers.Installed("kube-scheduler"), "--kubeconfig="+c.AdminConfig, "--secure-port=0",
		"--leader-elect-resource-namespace="+servers.KubernetesNamespace, "--leader-elect-resource-name="+name,
		"--leader-elect-lease-duration="+duration.String(), "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=200ms")
	locktest.Must(t, scheduler.Start())
	t.Cleanup(func() { _ = scheduler.Wait() })
	locktest.Outlives(t, 3*duration, ours)
	locktest.Must(t, ours.Unlock(t.Context()))

	var theirs string
	locktest.Eventually(t, "the scheduler leads", func() bool {
		theirs = c.lease(t, name).Spec.HolderIdentity
		return theirs != ""
	})
	locktest.Busy(t, client, name, anylock.Shared())
	waiter := locktest.Queue(t, client, name)
	time.Sleep(duration * 3 / 2)
	locktest.Waiting(t, waiter)
	if e := locktest.Inspect(t, client, name)[0]; !e.Foreign || e.Owner != theirs || c.lease(t, name).Spec.HolderIdentity != theirs {
		t.Errorf("the scheduler is %q, and the first entry %+v", theirs, e)
	}

	locktest.Must(t, scheduler.Process.Kill())
	killed := time.Now()
	next := locktest.Granted(t, waiter)
	if took := time.Since(killed); took < duration-time.Second || next.Token() <= ours.Token() {
		t.Errorf("token %d came after %d, and %v after the scheduler's death", next.Token(), ours.Token(), took)
	}
	locktest.Must(t, next.Unlock(t.Context()))
	locktest.Eventually(t, "the record is erased", func() bool { return len(c.lease(t, name).Metadata.Annotations) == 0 })
	if labels := c.lease(t, name).Metadata.Labels; len(labels) != 1 || labels["team"] != "shop" {
		t.Errorf("another program's Lease is left with the labels %v", labels)
	}
}

func (c cluster) watchExpires(t *testing.T) {
	var watches atomic.Int32
	waiting := c.observed(t, func(r *http.Response) {
		if strings.Contains(r.Request.URL.RawQuery, "anylock.watched&resourceVersion=0&watch=true") {
			watches.Add(1)
		}
	})
	l := locktest.Lock(t, locktest.Open(t, c.URL), "watched")
	waiter := locktest.Queue(t, waiting, "watched")
	locktest.Eventually(t, "the watch has been begun three times", func() bool { return watches.Load() >= 3 })
	locktest.Waiting(t, waiter)
	locktest.Must(t, l.Unlock(t.Context()))
	locktest.Granted(t, waiter)
}

// tooManyRequests gives the user so small a share of the server that it is turned away.
func (c cluster) tooManyRequests(t *testing.T) {
	const flowControl = "/apis/flowcontrol.apiserver.k8s.io/v1/"
	c.post(t, flowControl+"prioritylevelconfigurations", `{"metadata": {"name": "narrow"}, "spec": {"type": "Limited",
		"limited": {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}}}`)
	c.post(t, flowControl+"flowschemas", `{"metadata": {"name": "narrow"}, "spec": {"priorityLevelConfiguration": {"name": "narrow"},
		"rules": [{"subjects": [{"kind": "User", "user": {"name": "locker"}}],
		"resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}]}]}}`)
	defer c.kubectl(t, "delete", "flowschema", "narrow")

	var refusals atomic.Int32
	client := c.observed(t, func(r *http.Response) {
		if r.StatusCode == http.StatusTooManyRequests {
			refusals.Add(1)
		}
	})
	held := locktest.Lock(t, client, "held")
	locktest.Eventually(t, "the server has turned requests away", func() bool {
		locktest.Must(t, kit.Each(8, func(i int) error {
			return client.Do(t.Context(), fmt.Sprint("busy", i), func(context.Context, anylock.Lease) error { return nil })
		}))
		return refusals.Load() >= 5
	})
	locktest.Must(t, held.Renew(t.Context()))
}

// A proxy that is being reloaded may answer 404, which must not read as a mark that is missing.
func (c cluster) notFoundFromAProxy(t *testing.T) {
	var reloading atomic.Bool
	client := c.observed(t, func(r *http.Response) {
		if reloading.Load() && r.StatusCode == http.StatusOK && strings.HasSuffix(r.Request.URL.Path, ".anylock") && r.Request.Method == http.MethodGet {
			r.StatusCode, r.Body = http.StatusNotFound, io.NopCloser(strings.NewReader("404 page not found"))
		}
	})
	tick := time.Now()
	_, err := client.Once(t.Context(), "proxied", tick, func(context.Context, anylock.Lease) error { return nil })
	locktest.Must(t, err)
	reloading.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), locktest.Generous)
	defer cancel()
	_, err = client.Once(ctx, "proxied", tick, func(context.Context, anylock.Lease) error { return errors.New("the tick has run twice") }, anylock.AtLeastOnce())
	locktest.WantError(t, err, anylock.ErrUnavailable, "404")
}

// Before 1.25, a renewal leaves the time in managedFields as it was, so a live holder looks dead.
func (c cluster) oldServer(t *testing.T) {
	for version, tooOld := range map[string]bool{"v1.24.17-eks-5e0fdde": true, "v1.9.0": true, "v1.25.0+k3s1": false} {
		client := c.observed(t, func(r *http.Response) {
			if r.Request.URL.Path == "/version" {
				r.Body = io.NopCloser(strings.NewReader(`{"gitVersion": "` + version + `"}`))
			}
		})
		if err := client.Ping(t.Context()); tooOld {
			locktest.WantError(t, err, anylock.ErrInvalid, version, "1.25")
		} else {
			locktest.Must(t, err)
		}
	}
}
