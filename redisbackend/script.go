package redisbackend

import (
	"context"
	"embed"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var primaryScript, redlockScript = newScript("primary"), newScript("permits", "redlock")

// script is a Lua program that serves a batch of requests.
type script struct{ source, hash string }

// newScript puts a script together, with the requests of one kind of store. What only
// the long path needs goes in a function, which a call that can do without never runs.
func newScript(kind ...string) script {
	source := lua("base", "node", "marker", "quick") +
		"local function define_serve()\n" + lua("queue", "load", "reclaim", "requests") + lua(kind...) + lua("serve") +
		"return serve\nend\n" + lua("main")
	return script{source: source, hash: redis.NewScript(source).Hash()}
}

func lua(names ...string) (source string) {
	for _, name := range names {
		file, _ := luaFiles.ReadFile("lua/" + name + ".lua") // no script works without it
		source += string(file)
	}
	return source
}

// settings is a script's first argument.
type settings struct {
	// undeclared is the number of keys that come as the last arguments.
	undeclared int64
	// redlock says that the last key is nodeKey, and nodeWait how long a node that lost data may not vote.
	redlock  bool
	nodeWait time.Duration
	// length is the client's quarantine, and longest what a marker last said.
	length, longest time.Duration
	// seenBefore says that the client has found this marker before.
	seenBefore bool
	// reading says that every request only reads, so that upkeep can wait.
	reading bool
	// marker is the prefix of the marker's and the ledger's keys.
	marker string
}

func (s settings) encode() []byte {
	b := appendNumbers(make([]byte, 0, 40+len(s.marker)),
		s.undeclared, bit(s.redlock), s.nodeWait.Milliseconds(), s.length.Milliseconds(), s.longest.Milliseconds(), bit(s.seenBefore), bit(s.reading))
	return append(b, s.marker...)
}

// appendNumbers puts a space after each.
func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = append(strconv.AppendUint(b, uint64(n), 10), ' ')
	}
	return b
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// command returns the call that serves reqs. With load it carries the source,
// for a server that does not know the hash.
func command(ctx context.Context, reqs []*request, set settings, load bool) *redis.Cmd {
	s := primaryScript
	if set.redlock {
		s = redlockScript
	}
	args := append(make([]any, 0, 5+8*len(reqs)), "evalsha", s.hash, 0)
	if load {
		args[0], args[1] = "eval", s.source
	}
	set.reading = !slices.ContainsFunc(reqs, (*request).mayWrite)
	encoded := make([]any, len(reqs))
	for i, r := range reqs {
		before := len(args)
		args = r.appendKeys(args)
		encoded[i] = r.encode(len(args) - before)
	}
	if reqs[0].undeclared {
		// In a Cluster a call has one request. main.lua takes its side keys back.
		side := args[4:]
		args[2], set.undeclared = 1, int64(len(side))
		return redis.NewCmd(ctx, slices.Concat(args[:4], []any{set.encode()}, encoded, side)...)
	}
	if set.redlock {
		args = append(args, nodeKey)
	}
	args[2] = len(args) - 3
	return redis.NewCmd(ctx, append(append(args, set.encode()), encoded...)...)
}
