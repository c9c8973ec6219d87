package natsbackend

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/casbackend"
)

// openBucket finds or makes the bucket, and tries each privilege that would be needed only later.
func (c *conn) openBucket(ctx context.Context) error {
	info, err := persist(ctx, c.info)
	if hasCode(err, jetstream.JSErrCodeStreamNotFound) {
		if c.bucket != defaultBucket {
			return fmt.Errorf("%w bucket %q: it does not exist; make it with: nats kv add %[2]s --replicas %[5]d --republish-source '%[3]s' --republish-destination '%[4]s' --republish-headers",
				backend.ErrInvalid, c.bucket, c.republish().Source, c.republish().Destination, c.replicas())
		}
		if err := c.makeBucket(ctx); err != nil {
			return fmt.Errorf("make the bucket %q: %w", c.bucket, err)
		}
		info, err = persist(ctx, c.info)
	}
	if errors.Is(err, nats.ErrNoResponders) && !c.clustered {
		return fmt.Errorf("%w server: JetStream is off; start nats-server with --jetstream", backend.ErrInvalid)
	}
	if err != nil {
		return err
	}
	if err := c.checkSettings(info); err != nil {
		return fmt.Errorf("%w bucket %q: %w", backend.ErrInvalid, c.bucket, err)
	}

	unused := casbackend.Key{Kind: casbackend.KindQueue}
	if r := info.Config.RePublish; r != nil && r.Source == c.republish().Source && r.Destination == c.republish().Destination {
		c.announces = true
		// This only tries the permission. A refusal comes before the answer to the next request.
		if _, err := c.nc.SubscribeSync(c.announcements() + keyOf(unused)); err != nil {
			return c.explain(err)
		}
	}
	// A leader that is cut off from its replicas answers every request but a write.
	_, err = persist(ctx, func(ctx context.Context) (any, error) { return nil, c.Delete(ctx, unused, "1") })
	if errors.Is(err, casbackend.ErrConflict) {
		return nil
	}
	return err
}

// persist asks again and again, and returns the first answer. During an election, JetStream
// drops requests without a word.
func persist[Answer any](ctx context.Context, ask func(context.Context) (Answer, error)) (Answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		answer Answer
		err    error
	}
	first := make(chan outcome, 1)
	for {
		go func() {
			answer, err := ask(ctx)
			select {
			case first <- outcome{answer, err}:
			default:
			}
		}()
		select {
		case o := <-first:
			return o.answer, o.err
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// announcements starts the subject on which a key's write is announced, once it is stored.
func (c *conn) announcements() string { return "anylock." + c.bucket + "." }

func (c *conn) republish() *jetstream.RePublish {
	return &jetstream.RePublish{Source: c.subjects() + ">", Destination: c.announcements() + ">", HeadersOnly: true}
}

func (c *conn) replicas() int {
	if c.clustered {
		return 3
	}
	return 1
}

func (c *conn) makeBucket(ctx context.Context) error {
	js, err := jetstream.New(c.nc)
	if err != nil {
		return err
	}
	config := jetstream.KeyValueConfig{Bucket: c.bucket, Description: "anylock's locks", Replicas: c.replicas(), RePublish: c.republish()}
	if _, err := js.CreateKeyValue(ctx, config); err != nil && !errors.Is(err, jetstream.ErrBucketExists) {
		return fmt.Errorf("making the bucket %s, which takes %d running JetStream servers: %w", c.bucket, config.Replicas, c.explain(err))
	}
	return nil
}

// checkSettings refuses a bucket that could lose a claim unnoticed.
func (c *conn) checkSettings(info *jetstream.StreamInfo) error {
	config, cluster := info.Config, info.Cluster
	switch {
	case info.TimeStamp.IsZero():
		return errors.New("its server does not tell the time; that takes NATS 2.10 or later")
	case config.MaxAge > 0:
		return fmt.Errorf("it drops keys after %v; use a bucket with no TTL", config.MaxAge)
	case config.Discard != jetstream.DiscardNew && (config.MaxBytes > 0 || config.MaxMsgs > 0):
		return errors.New("it drops keys when it is full; set its stream to discard new messages")
	case config.Mirror != nil || len(config.Sources) > 0:
		return errors.New("it copies another bucket; use the original")
	case config.Replicas <= 1 && (c.clustered || cluster != nil && cluster.Leader != c.serverName):
		return errors.New("it has one replica, whose restart a client of another server would not notice; give it three")
	}
	return nil
}

var (
	errNoLeader       = errors.New("the bucket has no leader")
	tooOldForClusters = regexp.MustCompile(`^2\.(\d|10|11)\.`)
)

// reading is the stream leader's time, which had come by the local time at.
type reading struct{ time, at time.Time }

// info asks about the bucket, and notes the leader's time.
func (c *conn) info(ctx context.Context) (*jetstream.StreamInfo, error) {
	info := new(jetstream.StreamInfo)
	if err := c.askStream(ctx, "INFO", map[string]any{}, info); err != nil {
		return nil, err
	}
	// Without a leader, any replica answers. Only one that leads says since when.
	if info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.LeaderSince == nil) {
		if version := c.nc.ConnectedServerVersion(); tooOldForClusters.MatchString(version) {
			return nil, fmt.Errorf("%w server: NATS %s does not tell when a leader took over; a cluster needs 2.12 or later", backend.ErrInvalid, version)
		}
		return nil, c.explain(errNoLeader)
	}
	c.clock.Store(&reading{info.TimeStamp, time.Now()})
	return info, nil
}

// now returns a time that the leader's clock has reached.
func (c *conn) now() time.Time {
	last := c.clock.Load()
	return last.time.Add(time.Since(last.at))
}

// incarnation changes when the bucket is made again, its one server restarts, or a replica
// becomes its leader. Asking for it notes the leader's time.
func (c *conn) incarnation(ctx context.Context) (string, error) {
	info, err := c.info(ctx)
	if err != nil {
		return "", err
	}
	if err := c.checkSettings(info); err != nil {
		return "", fmt.Errorf("%w bucket %q: %w", backend.ErrInvalid, c.bucket, err)
	}
	if info.Config.Replicas > 1 {
		return fmt.Sprintf("%d/%s/%d", info.Created.Unix(), info.Cluster.Leader, info.Cluster.LeaderSince.UnixNano()), nil
	}
	return fmt.Sprintf("%d/%s", info.Created.Unix(), c.serverID), nil
}

func (c *conn) Check(ctx context.Context) (warnings []backend.Warning, err error) {
	info, err := c.info(ctx)
	if err != nil {
		return nil, err
	}
	if info.Config.Storage == jetstream.MemoryStorage {
		warnings = append(warnings, backend.Warning{
			Problem: "the bucket is kept in memory, so a restart loses the Once marks that no running client knows",
			Fix:     "use a bucket with file storage",
		})
	}
	if !c.announces {
		warnings = append(warnings, backend.Warning{
			Problem: "the bucket does not announce its writes, so waiters poll",
			Fix:     fmt.Sprintf("have it republish %s to %s, headers only", c.republish().Source, c.republish().Destination),
		})
	}
	if info.Cluster != nil {
		for _, replica := range info.Cluster.Replicas {
			if replica.Offline {
				warnings = append(warnings, backend.Warning{
					Problem: fmt.Sprintf("the bucket's replica on %q is offline, and locks need a majority", replica.Name),
					Fix:     "start that server, or replace it",
				})
			}
		}
	}
	return warnings, nil
}
