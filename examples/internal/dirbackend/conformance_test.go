//go:build unix

package dirbackend

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/anylock/anylock/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		dir := t.TempDir()
		traces := func(_ context.Context, namespace string) ([]string, error) {
			return fs.Glob(os.DirFS(dir), fmt.Sprintf("*-%x-*", sha256.Sum256([]byte(namespace))))
		}
		return conformance.Store{URL: "dir://" + dir, Traces: traces}
	})
}
