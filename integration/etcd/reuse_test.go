package etcd_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// metric reads one of a server's own figures.
func metric(t *testing.T, d *servers.Deployment, name string) int {
	reply, err := http.Get("http://" + d.Nodes[0].Addr + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	n, err := strconv.Atoi(string(regexp.MustCompile(`(?m)^` + name + ` (\d+)$`).FindSubmatch(text)[1]))
	must(t, err)
	return n
}

func TestEtcdWatchOutlastsItsWaiterBriefly(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	holder, waiter := open(t, d.URL), open(t, d.URL)
	watchers := func() int { return metric(t, d, "etcd_debugging_mvcc_watcher_total") }
	for range 3 { // the holder uses its slot again
		l := lock(t, holder, "a")
		done := queue(t, waiter, "a")
		eventually(t, "the waiter watches", func() bool { return watchers() == 1 })
		must(t, l.Unlock(t.Context()))
		must(t, granted(t, done).Unlock(t.Context()))
	}
	eventually(t, "the watch has ended", func() bool { return watchers() == 0 })
}

func TestEtcdBusyClientKeepsItsSpareLease(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	b := openBackend(t, d.URL)
	for i := range 32 {
		acquire(t, b, newClaim(fmt.Sprint(i), time.Minute))
	}
	for start := time.Now(); time.Since(start) < 4*time.Second; time.Sleep(20 * time.Millisecond) {
		release(t, b, acquire(t, b, newClaim("a", time.Minute)).Claim)
	}
	if revoked := metric(t, d, "etcd_debugging_lease_revoked_total"); revoked > 0 {
		t.Errorf("%d leases were revoked", revoked)
	}
}
