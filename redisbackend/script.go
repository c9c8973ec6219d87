package redisbackend

import (
	"context"
	_ "embed"
	"slices"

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
	//go:embed lua/quarantine.lua
	quarantineLua string
	//go:embed lua/batch.lua
	batchLua string

	singleScript  = newScript(startLua + quickLua + queueLua + commonLua + singleLua + batchLua)
	redlockScript = newScript(startLua + quarantineLua + quickLua + queueLua + commonLua + redlockLua + batchLua)
)

// script is a Lua program that serves a batch of requests.
type script struct {
	source, hash string
	// key, if set, follows the requests' keys, and setting is the first argument.
	key     string
	setting int64
}

func newScript(source string) script {
	return script{source: source, hash: redis.NewScript(source).Hash()}
}

// command returns the call that serves reqs. With load it carries the source,
// for a server that does not know the hash.
func (s script) command(ctx context.Context, reqs []*request, load bool) sendOnce {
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
		args[2] = 1
		return sendOnce{redis.NewCmd(ctx, slices.Concat(args[:4], []any{len(side)}, encoded, side)...)}
	}
	if s.key != "" {
		args = append(args, s.key)
	}
	args[2] = len(args) - 3
	return sendOnce{redis.NewCmd(ctx, append(append(args, s.setting), encoded...)...)}
}

// sendOnce is a command that the driver does not resend after a lost reply.
type sendOnce struct{ *redis.Cmd }

// NoRetry is how the driver asks.
func (sendOnce) NoRetry() bool { return true }
