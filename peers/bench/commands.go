package main

import (
	"context"
	"fmt"
	"os/exec"
)

// commands each run true under a lock.
var commands = []library{
	{"anylock run", ours, func(_ context.Context, t target) (client, error) {
		return command(builtCommand, "run", "--url", t.url, "job", "--", "true")
	}},
	{"etcdctl lock", peer, func(_ context.Context, t target) (client, error) {
		return command("etcdctl", "--endpoints", t.addrs[0], "lock", "job", "true")
	}},
	{"flock", limit, func(context.Context, target) (client, error) {
		return command("flock", builtCommand, "true")
	}},
}

// builtCommand is where the Makefile puts the anylock command.
const builtCommand = "bin/anylock"

func command(program string, args ...string) (client, error) {
	return client{
		lock: func(ctx context.Context, _ string) (unlock, error) {
			if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
				return nil, fmt.Errorf("%w: %s", err, output)
			}
			return func(context.Context) error { return nil }, nil
		},
		close: func() {},
	}, nil
}
