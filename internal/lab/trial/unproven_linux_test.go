//go:build slow

package trial

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// The scripts go wrong on purpose. They play on SQLite, which needs no server.
func TestAScriptThatGoesWrongIsNotExercised(t *testing.T) {
	program := filepath.Join(t.TempDir(), "anylock-lab")
	if out, err := exec.Command("go", "build", "-o", program, "github.com/anylock/anylock/cmd/anylock-lab").CombinedOutput(); err != nil {
		t.Fatalf("build the command: %v\n%s", err, out)
	}
	late := Fault{event: guarantees.ClockJump, servers: true, scripts: everywhere("The rivals ask only once the holder has been told.", func(s *stage) {
		s.rest()
		held := s.ask(TTL).Await()
		s.Inflict("claim removed", func(ctx context.Context) error { return removeHolder(ctx, s.d.URL) })
		s.awaitTold()
		s.challenge(held).decide()
	})}
	stalled := Fault{scripts: everywhere("A few grants follow the fault, and then nobody asks.", func(s *stage) {
		s.Inflict("nothing", func(context.Context) error { return nil })
		s.Require(s.AwaitWrites(2*workers, scene.Generous), "no grant followed")
		s.rest()
	})}

	for reason, fault := range map[string]Fault{"the fault outlasted the holder's lease": late, "the work did not resume": stalled} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			d := &servers.Deployment{URL: "sqlite://" + filepath.Join(t.TempDir(), "locks.db"), Nodes: make([]*servers.Node, 1)}
			got := fault.Plans(Store{}, 1, 1)[0].Run(t.Context(), d, []string{program, "worker"})
			if !strings.HasPrefix(got.NotExercised, reason) {
				t.Errorf("the reason is %q", got.NotExercised)
			}
		})
	}
}
