package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// short is the TTL of claims that are meant to expire.
	short = 2 * time.Second
	// generous is what a slow machine is allowed for anything that should be quick.
	generous = 10 * time.Second
	// watchdog bounds a case.
	watchdog = 2 * time.Minute
	// name is what a case locks if it needs only one.
	name = "name"
)

// scene is one run of one case, in a namespace of its own. A failure is recorded
// and returned, so that the suite can itself be tested.
type scene struct {
	*suite
	ctx       context.Context
	cancel    context.CancelFunc
	namespace string
	actors    sync.WaitGroup
	// quarantine, unless zero, overrides the URL's.
	quarantine time.Duration
	// loss, if set, stands in for Forget.
	loss func() error

	mu       sync.Mutex
	failure  error
	cleanUps []func()
	links    []link
}

func (s *suite) run(c testCase) error {
	sc := &scene{suite: s, namespace: "t" + strings.ToLower(rand.Text()[:12])}
	sc.ctx, sc.cancel = context.WithCancel(context.Background())
	select {
	case <-sc.spawn(func() { c.run(sc) }):
	case <-time.After(watchdog + c.extra):
		sc.record(fmt.Errorf("the case did not end within %v", watchdog+c.extra))
	}
	sc.cancel()

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		sc.actors.Wait()
		for _, cleanUp := range slices.Backward(sc.cleanUps) {
			cleanUp()
		}
	}()
	select {
	case <-ended:
	case <-time.After(watchdog):
		return errors.Join(sc.failed(), errors.New("a call outlived its context, or Close hung"))
	}
	return sc.failed()
}

// long is the TTL of claims that must not expire, nor be saved by expiring.
func (s *suite) long() time.Duration {
	if s.info.MaxTTL > 0 {
		return min(3*generous, s.info.MaxTTL)
	}
	return 3 * generous
}

// takeover is how long a dead claim with the short TTL may block others.
func (s *suite) takeover() time.Duration { return short + s.info.Slack + generous/2 }

// spawn runs f beside the case, and returns a channel that closes when it ends.
func (s *scene) spawn(f func()) <-chan struct{} {
	done := make(chan struct{})
	s.actors.Go(func() {
		defer close(done)
		f()
	})
	return done
}

// together runs f(0) to f(n-1) at once and waits for them.
func (s *scene) together(n int, f func(i int)) {
	var all []<-chan struct{}
	for i := range n {
		all = append(all, s.spawn(func() { f(i) }))
	}
	for _, done := range all {
		<-done
	}
	s.stopIfOver()
}

func (s *scene) cleanUp(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanUps = append(s.cleanUps, f)
}

// record keeps the first failure. What follows that, or the case's end, is noise.
func (s *scene) record(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.failure = err
		s.cancel()
	}
}

func (s *scene) failed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

func (s *scene) stopIfOver() {
	if s.ctx.Err() != nil {
		runtime.Goexit()
	}
}

// fail ends the case. It may be called from any of its goroutines.
func (s *scene) fail(format string, args ...any) {
	var where []string
	for skip := 1; len(where) < 3; skip++ {
		_, file, line, ok := runtime.Caller(skip)
		if !ok {
			break
		}
		if base := filepath.Base(file); base != "scene.go" && filepath.Ext(base) == ".go" {
			where = append(where, fmt.Sprintf("%s:%d", base, line))
		}
	}
	s.record(fmt.Errorf("%s (%s)", fmt.Sprintf(format, args...), strings.Join(where, " < ")))
	runtime.Goexit()
}

func (s *scene) expect(ok bool, format string, args ...any) {
	if !ok {
		s.fail(format, args...)
	}
}

func (s *scene) must(err error) { s.expect(err == nil, "unexpected error: %v", err) }

func (s *scene) is(err, want error) {
	s.expect(errors.Is(err, want), "got error %v, want %q", err, want)
}

func (s *scene) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
		runtime.Goexit()
	}
}

// eventually waits for a condition, which is described by what.
func (s *scene) eventually(limit time.Duration, what string, holds func() bool) {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		s.expect(time.Now().Before(deadline), "waited %v in vain until %s", limit, what)
		s.sleep(pause)
	}
}

func (s *scene) await(done <-chan struct{}, limit time.Duration, what string) {
	select {
	case <-done:
	case <-time.After(limit):
		s.fail("waited %v in vain until %s", limit, what)
	case <-s.ctx.Done():
	}
	s.stopIfOver()
}

func (s *scene) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.ctx, d)
	s.cleanUp(cancel)
	return ctx
}

func (s *scene) key(name string) backend.Key { return backend.Key{Namespace: s.namespace, Name: name} }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
