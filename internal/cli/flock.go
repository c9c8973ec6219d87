package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
)

// flockOptions maps each long option of flock(1) to its flag here.
var flockOptions = map[string]string{
	"close":              "close",
	"conflict-exit-code": "conflict-exit-code",
	"exclusive":          "exclusive",
	"help":               "help",
	"nb":                 "nonblock",
	"no-fork":            "no-fork",
	"nonblocking":        "nonblock",
	"shared":             "shared",
	"timeout":            "wait",
	"unlock":             "unlock",
	"verbose":            "verbose",
	"version":            "version",
	"wait":               "wait",
}

// flockSpelling reads a long option as flock does, which takes any beginning of one
// that has a single meaning. So no other flag may have such a beginning as its name.
func flockSpelling(_ *pflag.FlagSet, typed string) pflag.NormalizedName {
	var meant string
	for option, flag := range flockOptions {
		if !strings.HasPrefix(option, typed) {
			continue
		}
		if meant != "" && meant != flag {
			return pflag.NormalizedName(typed)
		}
		meant = flag
	}
	return pflag.NormalizedName(cmp.Or(meant, typed))
}

// withoutDescriptor is how to do here what flock does with an open file.
const withoutDescriptor = "to hold a lock across commands, anylock acquire NAME prints a handle, and anylock unlock HANDLE frees it"

var descriptor = regexp.MustCompile(`^\d+$`)

// parseRest reads what is left of run's line once the flags before the name are parsed:
//
//	NAME [flags] [--] COMMAND [ARG...]
//	NAME [flags] -c STRING
//
// It returns pflag.ErrHelp if the line asks for help.
func (f *runFlags) parseRest(args []string) (name string, command []string, err error) {
	if len(args) > 0 {
		name = args[0]
		if err := f.Parse(args[1:]); err != nil {
			return "", nil, runUsage(err)
		}
		command = f.Args()
	}

	switch {
	case f.Changed("help"):
		return "", nil, pflag.ErrHelp
	case f.unlock:
		return "", nil, fmt.Errorf("-u: a lock here has no file descriptor to unlock; %s", withoutDescriptor)
	case f.noFork:
		return "", nil, fmt.Errorf("-F: anylock must stay to renew the lease, and passes signals on, so leave -F out; %s", withoutDescriptor)
	case len(args) == 0:
		return "", nil, runUsage(errors.New("give a name and a command"))
	case f.Changed("command") && len(command) > 0:
		return "", nil, errors.New("-c takes the whole command as one argument: put it in quotes")
	case f.Changed("command"):
		return name, []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", f.shellCommand}, nil
	case len(command) == 0 && descriptor.MatchString(name):
		return "", nil, fmt.Errorf("%s: a file descriptor cannot hold a lock here; %s", name, withoutDescriptor)
	case len(command) == 0:
		return "", nil, runUsage(errors.New("give a command after the name"))
	}
	return name, command, nil
}
