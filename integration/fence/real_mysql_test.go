//go:build unix && mysql

package fence_test

import (
	"testing"

	"github.com/anylock/anylock/internal/testenv/servers"
)

// make test-mysql runs this.
func TestMySQLGuards(t *testing.T) { testOnServers(t, startPlaces(t, servers.MySQL)) }
