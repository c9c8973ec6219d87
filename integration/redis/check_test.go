package redis_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// wantWarnings fails unless the store's warnings are one for each of problems, in any order.
func wantWarnings(t *testing.T, storeURL string, problems ...string) {
	t.Helper()
	warnings, err := openBackend(t, storeURL, nil).Check(t.Context())
	check(t, err)
	for _, problem := range problems {
		if !slices.ContainsFunc(warnings, func(w backend.Warning) bool { return strings.Contains(w.Problem, problem) && w.Fix != "" }) {
			t.Errorf("no warning says %q: %q", problem, warnings)
		}
	}
	if len(warnings) != len(problems) {
		t.Errorf("got the warnings %q, want %q", warnings, problems)
	}
}

func TestCheck(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{})
	node := drivers(t, d.Nodes)
	wantWarnings(t, d.URL)
	wantWarnings(t, with(d.URL, "replicas=1"), "every grant fails")

	everywhere(t, node, "acl", "setuser", "blind", "on", ">secret", "~*", "+@all", "-config")
	wantWarnings(t, as(d.URL, "blind", "secret"), "refuses CONFIG GET")
	everywhere(t, node, "acl", "setuser", "blind", "-info")
	wantWarnings(t, as(d.URL, "blind", "secret"), "refuses INFO", "which incarnation")
	wantWarnings(t, with(d.URL, "quarantine=off"), "quarantine is off")

	everywhere(t, node, "config", "set", "maxmemory-policy", "volatile-lru", "appendfsync", "everysec")
	wantWarnings(t, d.URL, "volatile-lru", "appendfsync everysec")
	everywhere(t, node, "config", "set", "appendonly", "no")
	wantWarnings(t, d.URL, "volatile-lru", "appendonly no")
}

func TestCheckReplicas(t *testing.T) {
	d := testenv.Start(t, servers.Sentinel, servers.Options{})
	wantWarnings(t, d.URL, "a failover can forget")
	wantWarnings(t, with(d.URL, "replicas=2"))
	wantWarnings(t, "redis://"+d.Nodes[1].Addr, "is a replica")

	// Neither kind of node is what the other's scheme expects.
	wantErr(t, open(t, "redis://"+d.Sentinels[0].Addr).Ping(t.Context()), backend.ErrInvalid, "redis+sentinel://")
	wantErr(t, open(t, "redis+sentinel://"+d.Nodes[0].Addr+"?master_name=m").Ping(t.Context()), backend.ErrInvalid, "not a Sentinel")
	wantErr(t, open(t, "redis+sentinel://"+d.Sentinels[0].Addr+"?master_name=m").Ping(t.Context()), backend.ErrInvalid, "master_name")
	sentinels := "redlock://" + d.Sentinels[0].Addr + "," + d.Sentinels[1].Addr + "," + d.Sentinels[2].Addr
	wantErr(t, open(t, sentinels).Ping(t.Context()), backend.ErrInvalid, "unknown command")
	wantWarnings(t, "redlock://"+d.Nodes[0].Addr+","+spareNode(t)+","+spareNode(t), "has replicas")
}

func TestCheckTellsOfASentinelThatIsDown(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Sentinel, servers.Options{})
	check(t, d.Sentinels[2].Kill())
	for _, sentinel := range drivers(t, d.Sentinels[:2]) {
		eventually(t, "the others have noticed", func() bool {
			return strings.Contains(sentinel.Do(t.Context(), "sentinel", "sentinels", servers.MasterName).String(), "s_down")
		})
	}
	wantWarnings(t, with(d.URL, "replicas=2"), d.Sentinels[2].Addr+" is down")
}

func spareNode(t *testing.T) string {
	return testenv.Start(t, servers.Redis, servers.Options{}).Nodes[0].Addr
}

func TestCheckRedlock(t *testing.T) {
	d := testenv.Start(t, servers.Redlock, servers.Options{Volatile: true})
	wantWarnings(t, d.URL)
	check(t, open(t, d.URL).Ping(t.Context()))
	wantWarnings(t, with(d.URL, "quarantine=off"), append(slices.Repeat([]string{"appendonly no"}, 5), "quarantine is off")...)

	wipe(t, d.Nodes[0])
	check(t, d.Nodes[1].Kill())
	everywhere(t, drivers(t, d.Nodes[2:3]), "config", "set", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
	wantWarnings(t, d.URL, "quarantine for another", "only 4 of the 5", "allkeys-lru")
}

func TestWrongKindOfServer(t *testing.T) {
	addr := spareNode(t)
	wantErr(t, open(t, "redis://"+addr+"/99").Ping(t.Context()), backend.ErrInvalid, "DB index")
	wantErr(t, open(t, "redis+cluster://"+addr).Ping(t.Context()), backend.ErrInvalid, "not a Cluster")
}
