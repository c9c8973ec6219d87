package redis_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

// waiterOnEveryNode queues a claim that every node can reach, and returns its record's fields.
func waiterOnEveryNode(t *testing.T, b backend.Backend, nodes []*redis.Client) (ticket backend.Ticket, record []string) {
	ticket, err := b.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	eventually(t, "every node has the waiter's last round, and its subscription", func() bool {
		waitBriefly(t, b, ticket)
		records := map[string]bool{}
		for _, node := range nodes {
			keys := node.Keys(t.Context(), "*}claims:name").Val()
			if len(keys) == 0 || len(node.PubSubChannels(t.Context(), "*").Val()) == 0 {
				return false
			}
			stored := node.HGet(t.Context(), keys[0], ticket.ID).Val()
			records[stored], record = true, strings.Split(stored, " ")
		}
		return len(records) == 1
	})
	return ticket, record
}

func waitBriefly(t *testing.T, b backend.Backend, ticket backend.Ticket) (token int64) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	return b.Wait(ctx, ticket)
}

func TestRedlockHandsOverWithoutARound(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	c, b := open(t, storeURL), openBackend(t, storeURL, nil)
	holder := lock(t, c, "name", long)
	ticket, _ := waiterOnEveryNode(t, b, drivers(t, d.Nodes[:3]))
	check(t, holder.Unlock(t.Context()))

	var token int64
	eventually(t, "the wait ends with a token", func() bool {
		token = waitBriefly(t, b, ticket)
		return token != 0
	})
	if e := queued(t, c, "name", 1)[0]; token <= int64(holder.Token()) || int64(e.Token) != token {
		t.Errorf("token %d came after %d, and the store has %+v", token, holder.Token(), e)
	}
}

func TestRedlockCountsOnlyAMajorityThatSawTheLastRound(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	nodes, b := drivers(t, d.Nodes[:3]), openBackend(t, storeURL, nil)
	lock(t, open(t, storeURL), "name", long)
	ticket, record := waiterOnEveryNode(t, b, nodes)
	announce := func(node int, token int, stamp string) {
		check(t, nodes[node].Publish(t.Context(), "anylock:"+record[7], fmt.Sprintf("%s %d %s", ticket.ID, token, stamp)).Err())
	}

	announce(0, 7, record[5])
	announce(0, 7, record[5]) // the same node
	announce(1, 8, record[5]) // another token
	announce(2, 7, "1")       // an earlier round
	for range 6 {
		if token := waitBriefly(t, b, ticket); token != 0 {
			t.Fatalf("token %d was granted without a majority", token)
		}
	}
	announce(2, 7, record[5])
	eventually(t, "a majority grants", func() bool { return waitBriefly(t, b, ticket) == 7 })
}
