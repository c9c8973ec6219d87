package redisbackend

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// probeEvery is how long a subscription may be silent before it is tested.
	probeEvery = time.Second
	// resubscribeEvery is how often a subscription is tried again, and how often waiters ask while it is refused.
	resubscribeEvery = 250 * time.Millisecond
)

// hints wakes a backend's waiters when a script publishes their IDs and tokens. It
// subscribes at the first wait, with one connection to each source.
type hints struct {
	kit.Wakeups
	// client names the backend's channel.
	client  string
	sources []router
	// hear takes in a hint from one of the sources.
	hear func(source int, m hint)

	listeners *kit.Tasks
	start     sync.Once
	waiting   atomic.Int64
	hearing   atomic.Int64 // sources with a confirmed subscription
}

// hint is a message to a waiter. Its token is zero unless it has been admitted.
type hint struct {
	id    string
	token int64
	stamp int64 // on Redlock, of its last request
}

func parseHint(payload string) (m hint) {
	id, numbers, _ := strings.Cut(payload, " ")
	token, stamp, _ := strings.Cut(numbers, " ")
	m.id = id
	m.token, _ = strconv.ParseInt(token, 10, 64)
	m.stamp, _ = strconv.ParseInt(stamp, 10, 64)
	return m
}

func newHints(sources ...router) *hints {
	h := &hints{sources: sources, listeners: kit.NewTasks()}
	h.hear = func(_ int, m hint) { h.Grant(m.id, m.token) }
	h.setLedger(true)
	return h
}

// setLedger names the channel. Its start tells scripts whether this client's releases
// update the ledger: see KEEPS_LEDGER in load.lua.
func (h *hints) setLedger(kept bool) {
	var id [8]byte
	rand.Read(id[2:])
	if !kept {
		id[0] = 1
	}
	h.client = hex.EncodeToString(id[:])
}

func (h *hints) channel() string { return "anylock:" + h.client }

// majority is how many sources must be heard. A release reaches a majority too,
// so one of them will tell.
func (h *hints) majority() int64 { return int64(len(h.sources)/2 + 1) }

func (h *hints) wait(ctx context.Context, t backend.Ticket) (token int64) {
	h.start.Do(func() {
		for i := range h.sources {
			h.listeners.Go(func() { h.listen(i) })
		}
	})
	h.waiting.Add(1)
	defer h.waiting.Add(-1)
	return h.Wait(ctx, t.ID)
}

func (h *hints) close() {
	h.WakeAll()
	h.listeners.Stop()
}

func (h *hints) listen(source int) {
	for {
		// Only a refusal makes the waiters poll. A server that is slow or away would
		// sink under that, and they are woken when the subscription is back.
		if isRefusal(h.subscribe(source)) && h.hearing.Load() < h.majority() {
			h.WakeAll()
		}
		if !kit.Sleep(h.listeners.Context(), resubscribeEvery) {
			return
		}
	}
}

// locate returns the primary of source that is to carry the channel.
func (h *hints) locate(ctx context.Context, source router) (*server, error) {
	servers, err := source.primaries(ctx)
	if err != nil || len(servers) == 0 {
		return nil, cmp.Or(err, errUndecided)
	}
	return servers[int(slotOf(h.channel()))%len(servers)], nil
}

// subscribe passes on hints until the subscription fails.
func (h *hints) subscribe(index int) error {
	source := h.sources[index]
	ctx, cancel := context.WithCancel(h.listeners.Context())
	defer cancel()
	var heard atomic.Int64
	h.listeners.Go(func() {
		defer cancel()
		h.watch(ctx, source, &heard)
	})

	s, err := h.locate(ctx, source)
	if err != nil {
		return err
	}
	c, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	_, err = c.run(ctx, func(ctx context.Context, client *redis.Client) error {
		sub := client.Subscribe(ctx)
		defer sub.Close()
		if err := sub.Subscribe(ctx, h.channel()); err != nil {
			return err
		}
		return h.receive(ctx, index, sub, &heard)
	})
	return err
}

// receive counts in heard all that comes, from the confirmation on.
func (h *hints) receive(ctx context.Context, source int, sub *redis.PubSub, heard *atomic.Int64) error {
	if _, err := sub.Receive(ctx); err != nil {
		return err
	}
	if h.hearing.Add(1) == h.majority() {
		h.WakeAll() // for what was published before
	}
	defer h.hearing.Add(-1)
	for {
		heard.Add(1)
		received, err := sub.Receive(ctx)
		if err != nil {
			return err
		}
		if message, ok := received.(*redis.Message); ok {
			h.hear(source, parseHint(message.Payload))
		}
	}
}

// watch returns once a subscription that somebody waits on has missed a probe.
func (h *hints) watch(ctx context.Context, source router, heard *atomic.Int64) {
	for last := int64(0); kit.Sleep(ctx, probeEvery); last = heard.Load() {
		if heard.Load() != last || h.waiting.Load() == 0 {
			continue
		}
		start := time.Now()
		if h.probe(ctx, source) != nil {
			continue // which says nothing of the subscription
		}
		// On a slow link it may be some round trips from its confirmation.
		kit.Sleep(ctx, max(probeEvery, 3*time.Since(start)))
		if heard.Load() == last {
			return
		}
	}
}

// probe publishes on the backend's own channel. Unlike a ping, that also finds
// out a subscription which a failover has left on the old primary.
func (h *hints) probe(ctx context.Context, source router) error {
	s, err := h.locate(ctx, source)
	if err != nil {
		return err
	}
	_, err = query(ctx, s, func(ctx context.Context, client *redis.Client) (int64, error) {
		return client.Publish(ctx, h.channel(), "").Result()
	})
	return err
}
