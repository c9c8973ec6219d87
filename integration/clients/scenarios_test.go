//go:build clients && linux

package clients

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const (
	name = "naïve/\"name\"\\😀"
	// short is the TTL of leases that are meant to run out, and long that of the rest.
	short = 3 * time.Second
	long  = time.Minute
)

// privateServer returns the process that a puppet has started.
func privateServer(p *puppet) (pid int) {
	locktest.Eventually(p.t, "the puppet has a server", func() bool {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.Process.Process.Pid))
		return slices.ContainsFunc(lists, func(list string) bool {
			children, _ := os.ReadFile(list)
			_, err := fmt.Sscan(string(children), &pid)
			return err == nil
		})
	})
	return pid
}

var scenarios = map[string]func(*scene){
	"ExcludesGoInEveryMode": func(s *scene) {
		p := s.puppet()
		holder := p.lock(long)
		token := holder.granted()
		if e := locktest.Inspect(s.T, s.rival, name)[0]; e.Token != token || token < 1<<53 || !strings.Contains(e.Owner, fmt.Sprint(p.Process.Process.Pid)) {
			s.Errorf("the client has the token %v, and the store %+v", token, e)
		}
		locktest.Busy(s.T, s.rival, name, anylock.Shared())
		waiter := locktest.Queue(s.T, s.rival, name)
		holder.finish()
		ours := locktest.Granted(s.T, waiter)
		s.rises(token, ours.Token())
		p.start("lock", name, long, 0, 1).says("error busy")
		p.start("lock", name, long, 100, 0).says("error busy")
		locktest.Must(s.T, ours.Unlock(s.Context()))

		for permits, option := range map[int]anylock.Option{0: anylock.Shared(), 2: anylock.Permits(2)} {
			name := fmt.Sprint(permits)
			p.start("lock", name, long, -1, permits).granted()
			locktest.Lock(s.T, s.rival, name, option)
			locktest.Busy(s.T, s.rival, name, anylock.Permits(2))
		}
		p.start("lock", strings.Repeat("n", 513), long, 0, 1).says("error invalid")
	},

	"HeldForManyTTLsAfterALongWait": func(s *scene) {
		ours := locktest.Lock(s.T, s.rival, name)
		holder := s.puppet().lock(short)
		time.Sleep(2 * short)
		holder.silent()
		locktest.Must(s.T, ours.Unlock(s.Context()))
		holder.granted()
		time.Sleep(2 * short)
		locktest.Busy(s.T, s.rival, name)
		holder.finish()
	},

	"ServerKilled": func(s *scene) { s.toldFirst(func() { s.server.Signal(syscall.SIGKILL) }) },
	"ServerFrozen": func(s *scene) { s.toldFirst(func() { s.server.Signal(syscall.SIGSTOP) }) },
	"StoreCutOff":  func(s *scene) { s.toldFirst(s.link.Blackhole) },

	"ClientStopped": func(s *scene) {
		p := s.puppet()
		holder := p.lock(short)
		token := holder.granted()
		p.Signal(syscall.SIGSTOP)
		s.rises(token, locktest.Lock(s.T, s.rival, name).Token())
		p.Signal(syscall.SIGCONT)
		holder.toldFirst()
		s.sees(1)
	},

	"WaitCancelled": func(s *scene) {
		locktest.Lock(s.T, s.rival, name)
		waiter := s.puppet().lock(long)
		s.sees(2)
		waiter.tell("cancel").says("error cancelled")
		s.sees(1)
	},

	// Each absence begins just before a renewal is due.
	"ServerRestarted": func(s *scene) {
		const ttl = 9 * time.Second
		p := s.puppet()
		holder := p.lock(ttl)
		token := holder.granted()
		waiter := p.lock(ttl)
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			time.Sleep(ttl * 3 / 10)
			s.server.Signal(signal)
			time.Sleep(ttl * 3 / 10)
			s.serve()
		}
		time.Sleep(ttl / 2)
		waiter.silent()
		holder.finish()
		s.rises(token, waiter.granted())
	},

	"PrivateServer": func(s *scene) {
		p := ready(s.User, s.language, "open", s.URL)
		holder := p.lock(2 * short)
		holder.granted()
		locktest.Must(s.T, syscall.Kill(privateServer(p), syscall.SIGKILL))
		time.Sleep(2 * short)
		holder.finish()

		server := privateServer(p)
		p.Signal(syscall.SIGKILL)
		locktest.Eventually(s.T, "the server has ended, and left nothing", func() bool {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server))
			left, _ := filepath.Glob(filepath.Dir(s.socket) + "/anylock-*")
			return (len(status) == 0 || strings.Contains(string(status), "zombie")) && len(left) == 0
		})
	},

	"DoAndLead": func(s *scene) {
		p := s.puppet()
		failing := p.start("do", "submit", long, long)
		failing.granted()
		failing.tell("fail").says("error work")
		working := p.start("do", "submit", long, long)
		working.granted()
		working.finish()
		locktest.Busy(s.T, s.rival, "submit")

		revoke := func(name string) {
			locktest.Must(s.T, s.rival.Revoke(s.Context(), name, locktest.Inspect(s.T, s.rival, name)[0].ID))
		}
		revoked := p.start("do", "revoked", short, 0)
		revoked.granted()
		revoke("revoked")
		revoked.says("lost")
		revoked.says("error lost")

		leader := p.start("lead", name, short)
		token := leader.granted()
		revoke(name)
		leader.says("lost")
		s.rises(token, leader.granted())
		leader.finish()
	},

	"Once": func(s *scene) {
		p, tick := s.puppet(), time.Now().UnixMilli()
		for atLeastOnce, afterFailure := range []string{"skipped", "granted"} {
			first := p.start("once", name, tick, atLeastOnce)
			first.granted()
			first.tell("fail").says("error work")
			second := p.start("once", name, tick, atLeastOnce)
			second.says(afterFailure)
			if afterFailure == "granted" {
				second.finish()
			}
			if ran, err := s.rival.Once(s.Context(), name, time.UnixMilli(tick), nil); ran || err != nil {
				s.Errorf("in Go, the same tick gave %v, %v", ran, err)
			}
			tick++
		}
	},

	"TickOfALostLeaseIsNotDone": func(s *scene) {
		p, tick := s.puppet(), time.Now().UnixMilli()
		first := p.start("once", name, tick, 1)
		first.granted()
		locktest.Must(s.T, s.rival.Revoke(s.Context(), name, locktest.Inspect(s.T, s.rival, name)[0].ID))
		first.says("lost")
		first.says("error lost")
		p.start("once", name, tick, 1).granted()
	},

	"TickWhoseAnswerIsLost": func(s *scene) {
		// The server's first answer reaches nobody.
		front, err := net.Listen("unix", s.socket+"2")
		locktest.Must(s.T, err)
		var answers atomic.Int32
		proxy := &http.Server{Handler: &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "anylock"}) },
			Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", s.socket) }},
			ModifyResponse: func(*http.Response) error {
				if answers.Add(1) == 1 {
					panic(http.ErrAbortHandler)
				}
				return nil
			},
		}}
		go func() { _ = proxy.Serve(front) }()
		defer proxy.Close()
		ready(s.User, s.language, "connect", s.socket+"2", "", "").start("once", name, time.Now().UnixMilli(), 0).says("error unavailable")
	},

	"HandOver": func(s *scene) {
		p := s.puppet()
		first := p.lock(long)
		token := first.granted()
		handle := first.tell("detach").says("handle ")
		first.says("done")
		ours, err := s.rival.Resume(s.Context(), anylock.Handle(handle))
		locktest.Must(s.T, err)
		p.start("resume", handle).says("error ")
		back, err := s.rival.Detach(s.Context(), ours)
		locktest.Must(s.T, err)
		last := p.start("resume", back)
		if got := last.granted(); got != token || ours.Token() != token {
			s.Errorf("the token %v became %v, and then %v", token, ours.Token(), got)
		}
		last.finish()
		s.sees(0)
	},
}

// On Redis a claim needs nothing of its server, and on etcd it has to be adopted at each renewal.
func TestScenarios(t *testing.T) {
	for store, start := range map[string]servers.Start{"Redis": servers.Redis, "etcd": servers.Etcd} {
		d := testenv.Start(t, start, servers.Options{})
		var all sync.WaitGroup
		slots := make(chan struct{}, 12) // they mostly wait
		for scenario, play := range scenarios {
			for language := range languages {
				slots <- struct{}{}
				all.Go(func() {
					defer func() { <-slots }()
					t.Run(store+"/"+scenario+"/"+language, func(t *testing.T) { play(newScene(t, d, language)) })
				})
			}
		}
		all.Wait()
	}
}

func TestLanguagesAreServedInOrderOfArrival(t *testing.T) {
	s := newScene(t, testenv.Start(t, servers.Postgres, servers.Options{}), "")
	first := locktest.Lock(t, s.rival, name)
	var waiters []*call
	order := slices.Collect(maps.Keys(languages))
	for i, language := range slices.Concat(order, order) {
		s.language = language
		waiters = append(waiters, s.puppet().lock(long))
		s.sees(i + 2)
	}
	locktest.Must(t, first.Unlock(t.Context()))
	last := first.Token()
	for i, w := range waiters {
		token := w.granted()
		s.rises(last, token)
		locktest.Busy(t, s.rival, name)
		for _, behind := range waiters[i+1:] {
			behind.silent()
		}
		w.finish()
		last = token
	}
}

func TestTLSAndToken(t *testing.T) {
	const token = "0123456789abcdef"
	d := testenv.Start(t, servers.Redis, servers.Options{TLS: true})
	u := cmdtest.NewUser(t, d.URL)
	locktest.Must(t, os.WriteFile(filepath.Join(u.Dir, "token"), []byte(token+"\r\n"), 0o600))
	pair := filepath.Join(filepath.Dir(d.CAFile), "server.pem")
	server := u.Start("serve", "--listen", "127.0.0.1:0", "--token-file", "token", "--tls-cert", pair, "--tls-key", pair)
	u.Sees(&server.Stderr, "\n")
	_, address, _ := strings.Cut(strings.TrimSpace(server.Stderr.String()), "serving on ")
	for language := range languages {
		p := ready(u, language, "connect", address, token, d.CAFile)
		holder := p.lock(long)
		holder.granted()
		p.lock(long).tell("cancel").says("error cancelled")
		ready(u, language, "connect", address, "wrong", d.CAFile).lock(long).says("error denied")
		ready(u, language, "connect", address, token, "").lock(long).says("error denied")
		if language != "Python" { // whose cancel has closed the client
			holder.finish()
		} else {
			holder.says("lost")
			locktest.Must(t, locktest.Open(t, d.URL).ForceRelease(t.Context(), name, locktest.Inspect(t, locktest.Open(t, d.URL), name)[0].ID))
		}
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	for language := range languages {
		u := cmdtest.NewUser(t, "")
		if _, said := launch(u, language, "open", "mongo://user:s3cret@host"); !strings.HasPrefix(said, "error invalid") || !strings.Contains(said, "mongo") || strings.Contains(said, "s3cret") {
			t.Errorf("%s says %q of an unknown store", language, said)
		}
		if _, said := launch(u, language, "open", ""); !strings.HasPrefix(said, "error invalid") || !strings.Contains(said, "empty") {
			t.Errorf("%s says %q of an empty URL", language, said)
		}
		if _, said := launch(u, language, "connect", "redis://host", "", ""); !strings.Contains(said, "call open") {
			t.Errorf("%s says %q of a store in place of a server", language, said)
		}
		// Only the wheel has the command in it.
		u.Env = []string{"PATH=/nowhere"}
		_, said := launch(u, language, "open", "memory://")
		if packed := language == "Python" || language == "asyncio"; packed && said != "ready" || !packed && !strings.Contains(said, "go install") {
			t.Errorf("%s says %q with no command on its PATH", language, said)
		}
	}
}

func TestPythonOnly(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Command(installed+"/python/bin/python", "-W", "error::ResourceWarning", installed+"/puppets/python_only.py", u.URL).Go().Exits(0)
}

func TestExample(t *testing.T) {
	u := cmdtest.NewUser(t, testenv.Start(t, servers.Redis, servers.Options{}).URL)
	example := u.Command("go", "run", "./examples/languages", "-url", u.URL, "-clients", installed)
	example.Dir = "../.."
	t.Log(&example.Go().Exits(0).Stdout)
}
