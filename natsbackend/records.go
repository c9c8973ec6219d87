package natsbackend

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/plainkey"
)

// subjects starts the subject of each of the bucket's keys.
func (c *conn) subjects() string { return "$KV." + c.bucket + "." }

// keyOf returns KIND.NAMESPACE.NAME.
func keyOf(key casbackend.Key) string {
	return string(key.Kind) + "." + plainkey.Escape(key.Namespace) + "." + plainkey.Escape(key.Name)
}

// Get asks the leader. The Get of nats.go may be answered by a replica that is behind.
func (c *conn) Get(ctx context.Context, key casbackend.Key) (record casbackend.Record, _ error) {
	var clock errgroup.Group
	if key.Kind == casbackend.KindMarker || time.Since(c.clock.Load().at) > time.Second {
		clock.Go(func() (err error) {
			record.Incarnation, err = c.incarnation(ctx)
			return err
		})
	}
	var reply struct {
		Message struct {
			Seq  uint64
			Data []byte
			Time time.Time
		}
	}
	err := c.askStream(ctx, "MSG.GET", map[string]any{"last_by_subj": c.subjects() + keyOf(key)}, &reply)
	if err := clock.Wait(); err != nil {
		return record, err
	}
	now := c.now()
	record.Counter = now.UnixMilli()
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return record, nil
	}
	record.Value, record.Version = reply.Message.Data, strconv.FormatUint(reply.Message.Seq, 10)
	record.Age = max(now.Sub(reply.Message.Time), 0)
	return record, err
}

func (c *conn) Put(ctx context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	if c.nc.IsClosed() {
		return "", disconnected{casbackend.ErrConflict} // nothing is sent, so the caller may read again
	}
	var ack jetstream.PubAck
	err := c.request(ctx, &nats.Msg{
		Subject: c.subjects() + keyOf(key),
		Header:  nats.Header{jetstream.ExpectedLastSubjSeqHeader: {cmp.Or(w.Version, "0")}},
		Data:    w.Value,
	}, &ack)
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeWriteUnderWay) {
		return "", casbackend.ErrConflict
	}
	if err == nil && ack.Sequence == 0 {
		return "", errors.New("a subscriber other than the bucket has answered a write")
	}
	return strconv.FormatUint(ack.Sequence, 10), err
}

// Delete purges the key's revisions up to version. A key-value Delete would leave a tombstone for ever.
func (c *conn) Delete(ctx context.Context, key casbackend.Key, version string) error {
	revision, err := strconv.ParseUint(version, 10, 64)
	if err != nil {
		return err
	}
	var reply struct{ Purged int }
	err = c.askStream(ctx, "PURGE", map[string]any{"filter": c.subjects() + keyOf(key), "seq": revision + 1}, &reply)
	if err == nil && reply.Purged == 0 {
		return casbackend.ErrConflict
	}
	return err
}

func (c *conn) Keys(ctx context.Context, prefix casbackend.Key) iter.Seq2[casbackend.Key, error] {
	head := c.subjects() + string(prefix.Kind) + "." + plainkey.Escape(prefix.Namespace) + "."
	return func(yield func(casbackend.Key, error) bool) {
		for offset := 0; ; {
			var page struct {
				Total int
				State struct{ Subjects map[string]uint64 }
			}
			if err := c.askStream(ctx, "INFO", map[string]any{"subjects_filter": head + "*", "offset": offset}, &page); err != nil {
				yield(casbackend.Key{}, err)
				return
			}
			for subject := range page.State.Subjects {
				key := prefix
				key.Name = plainkey.Unescape(strings.TrimPrefix(subject, head))
				if strings.HasPrefix(key.Name, prefix.Name) && !yield(key, nil) {
					return
				}
			}
			offset += len(page.State.Subjects)
			if offset >= page.Total || len(page.State.Subjects) == 0 {
				return
			}
		}
	}
}

// Watch takes the bucket's announcements. The watch of nats.go would make a consumer, which a
// cluster has to agree on.
func (c *conn) Watch(ctx context.Context, key casbackend.Key, changed func()) error {
	if !c.announces || c.subscribing.Err() != nil {
		return errors.ErrUnsupported
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.subscribing, cancel)()
	sub, err := c.nc.SubscribeSync(c.announcements() + keyOf(key))
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	changed()
	if c.clustered {
		// The other servers hear of a subscription a little later.
		defer time.AfterFunc(250*time.Millisecond, changed).Stop()
	}
	for {
		if _, err := sub.NextMsgWithContext(ctx); err != nil {
			return err
		}
		changed()
	}
}
