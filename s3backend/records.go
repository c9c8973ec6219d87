package s3backend

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
)

// Some servers check a delete's condition first and delete afterwards, and so lose a write
// that comes in between. So a record is first replaced by a tombstone, which nobody writes over
// while its delete may be under way.
const (
	tombstone = "deleting "
	// A delete is sent within deleteWithin of its tombstone, or not at all.
	deleteWithin = time.Second
	// beingDeleted is the version of a tombstone that is not yet twice as old.
	beingDeleted = "being deleted"
)

func (b *bucket) Get(ctx context.Context, key casbackend.Key) (casbackend.Record, error) {
	r, err := b.get(ctx, b.pathOf(key))
	if bytes.HasPrefix(r.Value, []byte(tombstone)) {
		r.Value = nil
		if r.Age < 2*deleteWithin {
			r.Version = beingDeleted
		}
	}
	return r, err
}

func (b *bucket) Put(ctx context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	if w.Version == beingDeleted {
		kit.Sleep(ctx, 20*time.Millisecond) // the caller reads again
		return "", casbackend.ErrConflict
	}
	return b.put(ctx, b.pathOf(key), w.Value, w.Version)
}

func (b *bucket) Delete(ctx context.Context, key casbackend.Key, version string) error {
	if b.NoDelete {
		if key.Kind == casbackend.KindQueue {
			return nil
		}
		_, err := b.Put(ctx, key, casbackend.Write{Version: version})
		return err
	}
	start := time.Now()
	version, err := b.Put(ctx, key, casbackend.Write{Value: []byte(tombstone + rand.Text()), Version: version})
	if err != nil || time.Since(start) > deleteWithin {
		return err
	}
	if err := b.delete(ctx, b.pathOf(key), version); !errors.Is(err, casbackend.ErrConflict) {
		return err
	}
	return nil
}

func (b *bucket) Keys(ctx context.Context, prefix casbackend.Key) iter.Seq2[casbackend.Key, error] {
	head := b.headOf(prefix)
	return func(yield func(casbackend.Key, error) bool) {
		pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.Bucket, Prefix: &head})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(casbackend.Key{}, b.explain(err))
				return
			}
			for _, object := range page.Contents {
				key := prefix
				key.Name, err = unescape(strings.TrimPrefix(aws.ToString(object.Key), head))
				if err == nil && strings.HasPrefix(key.Name, prefix.Name) && !yield(key, nil) {
					return
				}
			}
		}
	}
}
