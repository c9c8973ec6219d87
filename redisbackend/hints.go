package redisbackend

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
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
	// subscribeWait is how long a server has to confirm a subscription.
	subscribeWait = 3 * time.Second
	// resubscribeEvery is how often a subscription is tried again, and how often waiters ask while it is refused.
	resubscribeEvery = 250 * time.Millisecond
)

// hints wakes a backend's waiters when a script publishes their IDs and tokens. It
// subscribes at the first wait, with one connection to each source.
type hints struct {
	kit.Wakeups
	// client names the backend's channel.
	client  string
	sources []redis.UniversalClient

	listeners *kit.Tasks
	start     sync.Once
	waiting   atomic.Int64
	hearing   atomic.Int64 // sources with a confirmed subscription
}

func newHints(sources ...redis.UniversalClient) *hints {
	h := &hints{sources: sources, listeners: kit.NewTasks()}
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
		for _, source := range h.sources {
			h.listeners.Go(func() { h.listen(source) })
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

func (h *hints) listen(source redis.UniversalClient) {
	for {
		// Only a refusal makes the waiters poll. A server that is slow or away would
		// sink under that, and they are woken when the subscription is back.
		_, refused := errors.AsType[redis.Error](h.subscribe(source))
		if refused && h.hearing.Load() < h.majority() {
			h.WakeAll()
		}
		if !kit.Sleep(h.listeners.Context(), resubscribeEvery) {
			return
		}
	}
}

// subscribe passes on hints until the subscription fails.
func (h *hints) subscribe(source redis.UniversalClient) error {
	sub := source.Subscribe(h.listeners.Context())
	defer sub.Close()
	defer context.AfterFunc(h.listeners.Context(), func() { _ = sub.Close() })()

	ctx, cancel := context.WithTimeout(h.listeners.Context(), subscribeWait)
	defer cancel()
	if err := sub.Subscribe(ctx, h.channel()); err != nil {
		return err
	}
	if _, err := sub.ReceiveTimeout(ctx, subscribeWait); err != nil {
		return err
	}
	if h.hearing.Add(1) == h.majority() {
		h.WakeAll() // for what was published before
	}
	defer h.hearing.Add(-1)

	for probed := false; ; {
		received, err := sub.ReceiveTimeout(h.listeners.Context(), probeEvery)
		message, isMessage := received.(*redis.Message)
		switch {
		case isMessage:
			id, digits, _ := strings.Cut(message.Payload, " ")
			token, _ := strconv.ParseInt(digits, 10, 64)
			h.Grant(id, token)
			probed = false
		case !errors.Is(err, os.ErrDeadlineExceeded) || probed:
			return err
		case h.waiting.Load() > 0:
			// A probe that could not be sent says nothing of the subscription.
			probed = h.probe(source) == nil
		}
	}
}

// probe publishes on the backend's own channel. Unlike a ping, that also finds
// out a subscription which a failover has left on the old primary.
func (h *hints) probe(source redis.UniversalClient) error {
	ctx, cancel := context.WithTimeout(h.listeners.Context(), probeEvery)
	defer cancel()
	return source.Publish(ctx, h.channel(), "").Err()
}
