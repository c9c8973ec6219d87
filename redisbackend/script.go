package redisbackend

import (
	"context"
	_ "embed"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/start.lua
	startLua string
	//go:embed lua/quick.lua
	quickLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/common.lua
	commonLua string
	//go:embed lua/single.lua
	singleLua string
	//go:embed lua/redlock.lua
	redlockLua string
	//go:embed lua/marker.lua
	markerLua string
	//go:embed lua/reclaim.lua
	reclaimLua string
	//go:embed lua/node.lua
	nodeLua string
	//go:embed lua/batch.lua
	batchLua string

	singleScript  = newScript(startLua + markerLua + quickLua + queueLua + reclaimLua + commonLua + singleLua + batchLua)
	redlockScript = newScript(startLua + markerLua + nodeLua + quickLua + queueLua + reclaimLua + commonLua + redlockLua + batchLua)
)

// script is a Lua program that serves a batch of requests.
type script struct {
	source, hash string
	// key, if set, follows the requests' keys.
	key string
}

// settings is a script's first argument.
type settings struct {
	// extra is for node.lua how long a node that lost data may not vote, in milliseconds,
	// and for single.lua the number of keys that come as arguments.
	extra int64
	// length is the client's quarantine, and longest what a marker last said.
	length, longest time.Duration
	// seenBefore says that the client has found this marker before.
	seenBefore bool
	// marker is the prefix of the marker's and the ledger's keys.
	marker string
}

func (s settings) encode() []byte {
	b := make([]byte, 0, 32+len(s.marker))
	for _, n := range [...]int64{s.extra, s.length.Milliseconds(), s.longest.Milliseconds(), bit(s.seenBefore)} {
		b = append(strconv.AppendInt(b, n, 10), ' ')
	}
	return append(b, s.marker...)
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func newScript(source string) script {
	return script{source: source, hash: redis.NewScript(source).Hash()}
}

// command returns the call that serves reqs. With load it carries the source,
// for a server that does not know the hash.
func (s script) command(ctx context.Context, reqs []*request, set settings, load bool) sendOnce {
	args := append(make([]any, 0, 5+8*len(reqs)), "evalsha", s.hash, 0)
	if load {
		args[0], args[1] = "eval", s.source
	}
	encoded := make([]any, len(reqs))
	for i, r := range reqs {
		before := len(args)
		args = r.appendKeys(args)
		encoded[i] = r.encode(len(args) - before)
	}
	if reqs[0].undeclared {
		// In a Cluster a call has one request. single.lua takes its side keys back.
		side := args[4:]
		args[2], set.extra = 1, int64(len(side))
		return sendOnce{redis.NewCmd(ctx, slices.Concat(args[:4], []any{set.encode()}, encoded, side)...)}
	}
	if s.key != "" {
		args = append(args, s.key)
	}
	args[2] = len(args) - 3
	return sendOnce{redis.NewCmd(ctx, append(append(args, set.encode()), encoded...)...)}
}

// sendOnce is a command that the driver does not resend after a lost reply.
type sendOnce struct{ *redis.Cmd }

// NoRetry is how the driver asks.
func (sendOnce) NoRetry() bool { return true }
