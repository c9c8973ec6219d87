package cli

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func parseLine(line []string) (f *runFlags, name string, command []string, err error) {
	f = &runFlags{}
	f.register(pflag.NewFlagSet("run", pflag.ContinueOnError))
	f.SetOutput(io.Discard)
	if err := f.Parse(line); err != nil {
		return nil, "", nil, err
	}
	name, command, err = f.parseRest(f.Args())
	return f, name, command, err
}

// Whatever follows a line's command belongs to that command.
func FuzzRunLine(f *testing.F) {
	f.Add("a true", "-n --help")
	f.Add("-xw5 --nb a -E 3 -- ls -l", "-- -c x")
	f.Add("-- -a -- --", "--ttl")
	f.Add("--time=.5 9 echo", "-u")
	f.Add("a -c x", "y")
	f.Fuzz(func(t *testing.T, start, rest string) {
		line, more := strings.Split(start, " "), strings.Split(rest, " ")
		flags, name, command, err := parseLine(line)
		if err != nil || flags.Changed("command") {
			return
		}
		if len(command) == 0 || !slices.Equal(command, line[len(line)-len(command):]) {
			t.Fatalf("%q gave the command %q", line, command)
		}
		_, sameName, longer, err := parseLine(slices.Concat(line, more))
		if err != nil || sameName != name || !slices.Equal(longer, slices.Concat(command, more)) {
			t.Errorf("%q and %q gave the name %q and the command %q, %v", line, more, sameName, longer, err)
		}
	})
}
