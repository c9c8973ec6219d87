package servers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// markerTags has the hash tag of each slot that can be a primary's highest here.
var markerTags = map[string]int{"5460": 41402, "10921": 4812, "16383": 39296}

var (
	replicationID = regexp.MustCompile(`master_replid:(\w+)`)
	ownSlots      = regexp.MustCompile(`myself,master.* \d+-(\d+)`)
)

// Age makes each Redis primary, or NATS's bucket, look as if it had been in use for long with no loss, so
// that nothing waits for its quarantine. A deployment starts so unless it is Fresh.
func (d *Deployment) Age(ctx context.Context) error {
	if d.Nodes[0].server == "nats" {
		return poll(ctx, d.ageNATS)
	}
	return each(d.Nodes, func(n *Node) error {
		if n.server != "redis" || !n.answers() {
			return nil
		}
		info, err := n.redis(ctx, "INFO", "replication")
		if err != nil || !strings.Contains(info, "role:master") {
			return err
		}
		slot := strconv.Itoa(clusterSlots - 1)
		if view, err := n.redis(ctx, "CLUSTER", "NODES"); err == nil {
			slot = ownSlots.FindStringSubmatch(view)[1]
		} else if err := n.ageRedlock(ctx); err != nil {
			return err
		}
		prefix := fmt.Sprintf("anylock:~anylock{%d}", markerTags[slot])
		marker := fmt.Sprintf("anylock1 %s 0 100 0 started", replicationID.FindStringSubmatch(info)[1])
		_, ledgerErr := n.redis(ctx, "ZADD", prefix+"ledger", "+inf", "")
		return errors.Join(ledgerErr, n.redisExpect(ctx, "OK", "SET", prefix+"marker", marker))
	})
}

// ageRedlock moves the restart of a node that has served a Redlock into the distant past.
func (n *Node) ageRedlock(ctx context.Context) error {
	const script = `
		if redis.call('EXISTS', KEYS[1]) == 1 then
			redis.call('HSET', KEYS[1], 'since', 0, 'run_id', string.match(redis.call('INFO', 'server'), 'run_id:(%x+)'))
		end
		return redis.status_reply('OK')`
	return n.redisExpect(ctx, "OK", "EVAL", script, "1", "~anylock:node")
}
