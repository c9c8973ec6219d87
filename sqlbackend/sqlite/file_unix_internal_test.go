//go:build unix

package sqlite

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// Another process removes the log whenever it closes the last connection.
func TestALogThatComesAndGoesIsNoDenial(t *testing.T) {
	log := filepath.Join(t.TempDir(), "locks.db-wal")
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 2000 && err == nil; i++ {
			err = errors.Join(os.WriteFile(log, nil, 0o600), os.Remove(log))
		}
		done <- err
	}()
	denials := 0
	for len(done) == 0 {
		if !mayWrite(log) {
			denials++
		}
	}
	if err := <-done; err != nil || denials > 0 {
		t.Errorf("there were %d denials, and the error %v", denials, err)
	}
}
