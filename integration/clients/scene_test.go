//go:build clients && linux

package clients

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// scene is a server in a namespace of its own, and a client in Go beside it.
type scene struct {
	*cmdtest.User
	language string
	store    *servers.Deployment
	link     *faultnet.Link // from the server to the store
	server   *cmdtest.Process
	socket   string
	rival    *anylock.Client
}

func newScene(t *testing.T, store *servers.Deployment, language string) *scene {
	// With this epoch, every token is above 2^53.
	url := strings.Replace(store.URL+"?", "?", "?epoch=100&namespace="+rand.Text()+"&", 1)
	url = strings.TrimSuffix(url, "?")
	s := &scene{language: language, store: store, link: faultnet.New(), rival: locktest.Open(t, url)}
	t.Cleanup(s.link.Close)
	proxy, err := s.link.Listen(store.Nodes[0].Addr)
	locktest.Must(t, err)
	s.User = cmdtest.NewUser(t, strings.Replace(url, store.Nodes[0].Addr, proxy, 1))
	folder, err := os.MkdirTemp("", "") // a test's own is too long for a socket
	locktest.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	s.socket, s.Env = filepath.Join(folder, "socket"), []string{"TMPDIR=" + folder}
	s.serve()
	return s
}

func (s *scene) serve() {
	s.server = s.Start("serve", "--socket", s.socket)
	s.Sees(&s.server.Stderr, "serving on")
}

func (s *scene) puppet() *puppet { return ready(s.User, s.language, "connect", s.socket, "", "") }

func (s *scene) sees(claims int) {
	s.Helper()
	locktest.Eventually(s.T, fmt.Sprint("the name has ", claims, " claims"), func() bool { return len(locktest.Inspect(s.T, s.rival, name)) == claims })
}

func (s *scene) rises(tokens ...anylock.Token) {
	s.Helper()
	for i, token := range tokens[1:] {
		if token <= tokens[i] {
			s.Fatalf("the tokens are %v", tokens)
		}
	}
}

// toldFirst has a rival take the name after a fault.
func (s *scene) toldFirst(fault func()) {
	holder := s.puppet().lock(short)
	token := holder.granted()
	fault()
	s.rises(token, locktest.Lock(s.T, s.rival, name).Token())
	holder.toldFirst()
}
