package all_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

func TestLockSaysWhyTheStoreIsOutOfReach(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	var calls sync.WaitGroup
	defer calls.Wait()
	for _, url := range []string{
		"redis://HOST", "redis+sentinel://HOST?master_name=m", "redis+cluster://HOST", "etcd://HOST", "zk://HOST",
		"postgres://app@HOST/shop", "mysql://app@HOST/shop", "nats://HOST", "s3://key:secret@locks?endpoint=http://HOST",
	} {
		calls.Go(func() {
			locks, err := anylock.Open(context.Background(), strings.Replace(url, "HOST", "127.0.0.1:1", 1))
			if err == nil {
				defer locks.Close()
				_, err = locks.Lock(t.Context(), "x", anylock.WithMaxWait(time.Second))
			}
			if !errors.Is(err, anylock.ErrUnavailable) || !strings.Contains(err.Error(), "refused") || strings.Contains(err.Error(), "agree") {
				t.Errorf("%s: %v", url, err)
			}
		})
	}
}
