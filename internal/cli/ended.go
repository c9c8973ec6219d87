package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/anylock/anylock/internal/cli/supervise"
)

// sayEnded names the processes that did not end by themselves.
func sayEnded(ended supervise.Ended) {
	if ended.Group == 0 {
		return
	}
	what := "the command's processes"
	if ended.Leftovers {
		what = "what the command left running"
	}
	how := "TERM"
	if ended.Killed {
		how = "TERM, then KILL"
	}
	var names []string
	for _, p := range ended.Processes {
		names = append(names, fmt.Sprintf("%s (pid %d)", word(p.Name), p.PID))
	}
	say("ended %s with %s: %s", what, how, cmp.Or(strings.Join(names, ", "), fmt.Sprint("process group ", ended.Group)))
}
