package casbackend_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
)

// manyPages is a connection whose listings take many round trips.
type manyPages struct{ *memory }

func (manyPages) Close() {}

func (m manyPages) Keys(ctx context.Context, prefix casbackend.Key) iter.Seq2[casbackend.Key, error] {
	if !kit.Sleep(ctx, 10*time.Second) {
		return func(yield func(casbackend.Key, error) bool) { yield(casbackend.Key{}, ctx.Err()) }
	}
	return m.memory.Keys(ctx, prefix)
}

func TestLongListingIsNotTakenForSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := manyPages{newMemory()}
		b := casbackend.Dial(func(context.Context) (casbackend.Conn, error) { return conn, nil }, casbackend.Config{})
		defer b.Close()
		_, err := b.Mark(t.Context(), key, 7)
		must(t, err)

		var marks []backend.Mark
		for mark, err := range b.(backend.MarkLister).Marks(t.Context(), backend.Key{Namespace: key.Namespace}) {
			must(t, err)
			marks = append(marks, mark)
		}
		if len(marks) != 1 || marks[0].Value != 7 {
			t.Errorf("the marks are %v", marks)
		}
	})
}
