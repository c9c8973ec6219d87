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

var (
	primaryScript = newScript("local REDLOCK = false\n", "primary")
	redlockScript = newScript("local REDLOCK = true\n", "permits", "redlock")
)

// script is a Lua program that serves a batch of requests.
type script struct{ source, hash string }

// newScript puts a script together, with the files that have the requests of one kind of store.
func newScript(prelude string, requests ...string) *script {
	source := prelude + lua("base", "quick", "shortcut", "node", "marker", "queue", "load", "reclaim", "requests") +
		lua(requests...) + lua("serve", "main")
	return &script{source: source, hash: redis.NewScript(source).Hash()}
}

func lua(names ...string) (source string) {
	for _, name := range names {
		file, _ := luaFiles.ReadFile("lua/" + name + ".lua") // no script works without it
		source += string(file)
	}
	return source
}

// settings is what a script is told beside its requests.
type settings struct {
	// importing says that the node is importing the request's slot.
	importing bool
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
	// known is what the server has lately said of itself, or nil.
	known *serverInfo
}

func (s settings) encode() []byte {
	return appendNumbers(make([]byte, 0, 32),
		bit(s.importing), s.nodeWait.Milliseconds(), s.length.Milliseconds(), s.longest.Milliseconds(), bit(s.seenBefore), bit(s.reading))
}

// appendWords puts a space after each.
func appendWords(b []byte, words ...string) []byte {
	for _, word := range words {
		b = append(append(b, word...), ' ')
	}
	return b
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

// command returns what main.lua takes apart. If c.load is set it carries the source, for a
// server that does not know the hash.
func (c *call) command(ctx context.Context) *redis.Cmd {
	s, set := primaryScript, c.set
	if set.redlock {
		s = redlockScript
	}
	args := append(make([]any, 0, 14+3*len(c.reqs)), "evalsha", &s.hash, nil)
	if c.load {
		args[0], args[1] = "eval", s.source
	}
	for _, r := range c.reqs {
		if !r.aboutNode() {
			args = append(args, r.key())
		}
	}
	if !c.merged && !set.importing {
		args = c.reqs[0].appendSideKeys(args)
	}
	if set.redlock {
		args = append(args, nodeKey)
	}
	args[2] = len(args) - 3

	var markerValue string
	if set.known != nil {
		markerValue = set.known.marker
	}
	set.reading = !slices.ContainsFunc(c.reqs, (*request).mayWrite)
	args = append(args, set.encode(), string(c.kind), set.marker, markerValue)
	for _, r := range c.reqs {
		args = append(args, &r.claim.Name, r.encode())
	}
	return redis.NewCmd(ctx, args...)
}
