//go:build slow && !race

package serve

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestTenThousandLeasesAndAThousandWaits(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{})
	s := startServer(t, d.URL)
	leases := make([]answer, 10_000)
	locktest.Must(t, kit.Each(len(leases), func(i int) (err error) {
		leases[i], err = s.post("lock", fields{"name": fmt.Sprint(i)})
		return err
	}))
	waits := make(chan error, 1000)
	for i := range cap(waits) {
		go func() {
			_, err := s.post("lock", fields{"name": fmt.Sprint(i)})
			waits <- err
		}()
	}
	for range 4 { // of five seconds, which outlasts the TTL
		next := time.After(5 * time.Second)
		locktest.Must(t, kit.Each(len(leases), func(i int) error {
			_, err := s.post("renew", fields{"handle": leases[i].Handle, "reclaim": true})
			return err
		}))
		<-next
	}
	if len(waits) > 0 {
		t.Fatalf("a wait has ended, with %v", <-waits)
	}
	locktest.Must(t, kit.Each(cap(waits), func(i int) error {
		_, err := s.post("unlock", fields{"handle": leases[i].Handle})
		return err
	}))
	for range cap(waits) {
		locktest.Must(t, <-waits)
	}

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Process.Process.Pid))
	locktest.Must(t, err)
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	t.Logf("the server's memory peaked at %d MB", peak/1000)
	if peak > 200_000 {
		t.Fail()
	}
}
