//go:build unix

package conformance

import (
	"fmt"
	"syscall"

	"github.com/anylock/anylock/backend"
)

// A holder that was paused past its TTL knows of its loss as soon as it runs.
var paused = []testCase{
	{name: "HolderProcessPaused", excusedBy: caveats{backend.OneProcess, backend.StoppedWriterBlocks}, run: func(s *scene) {
		rival, holder := s.client(s.long()), s.startHolder()
		s.must(holder.Signal(syscall.SIGSTOP))
		l := rival.lockWithin(s.takeover(), name)
		s.expect(l.Token() > holder.token, "token %d came after %d", l.Token(), holder.token)

		_, err := fmt.Fprintln(holder.in)
		s.must(err)
		s.must(holder.Signal(syscall.SIGCONT))
		s.expect(s.hear(holder, childLost) == "true", "the holder woke, and its Err was not ErrLost")
		s.must(l.Renew(s.ctx))
	}},
}
