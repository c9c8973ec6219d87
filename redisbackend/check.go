package redisbackend

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

func (s *store) Check(ctx context.Context) ([]backend.Warning, error) {
	servers, err := s.router.primaries(ctx)
	if err != nil {
		return nil, explain(err)
	}
	var warnings []backend.Warning
	for _, server := range servers {
		label := s.name
		if len(servers) > 1 {
			label = server.addr
		}
		a, err := newAudit(ctx, server, label, s.quarantine)
		if err != nil {
			return nil, err
		}
		a.eviction()
		a.persistence()
		a.replication(s.replicas)
		warnings = append(warnings, a.warnings...)
	}
	switch router := s.router.(type) {
	case *sentinels:
		more, err := router.check(ctx)
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, more...)
	case *failoverClient:
		warnings = append(warnings, backend.Warning{
			Problem: "the driver's client asks one sentinel who the primary is, so a partition that leaves that one with the old primary can give two holders",
			Fix:     "open the store by a redis+sentinel:// URL, which asks a majority",
		})
	}
	return append(warnings, s.quarantine.warnings()...), nil
}

// check warns of the sentinels that any of a majority takes to be down.
func (s *sentinels) check(ctx context.Context) (warnings []backend.Warning, _ error) {
	b := newBallot[sentinelView](ctx)
	b.include(s.meet(nil)...)
	down := map[string]bool{}
	err := b.await(ctx, func(views map[string]sentinelView) bool {
		for _, view := range views {
			for _, addr := range view.down {
				down[addr] = true
			}
		}
		return s.majority(views) != ""
	})
	for _, addr := range slices.Sorted(maps.Keys(down)) {
		warnings = append(warnings, backend.Warning{
			Problem: fmt.Sprintf("another sentinel reports that %s is down; it still counts, so fewer others may fail before no majority is left", addr),
			Fix:     "start it again; if it is gone for good, run SENTINEL RESET on each of the others, half a minute apart",
		})
	}
	return warnings, err
}

// warnings is for a caller that has just had a reply with the marker's length.
func (q *quarantine) warnings() []backend.Warning {
	longest := time.Duration(q.longest.Load())
	switch {
	case q.length == 0:
		return []backend.Warning{{
			Problem: "the quarantine is off, so a restart, a flush, an eviction or a failover can give two holders",
			Fix:     "keep quarantine=off to throw-away servers",
		}}
	case longest > q.length:
		return []backend.Warning{{
			Problem: fmt.Sprintf("another client has quarantine=%v and this one %v, so after a loss this one may not wait for the other's leases", longest, q.length),
			Fix:     "give every client of the server the same quarantine",
		}}
	}
	return nil
}

// audit holds one server's settings and what is wrong with them. A setting that
// could not be read is empty, and has its warning already.
type audit struct {
	label string
	// atStake is what a loss of data costs.
	atStake  string
	settings map[string]string
	warnings []backend.Warning
}

func newAudit(ctx context.Context, s *server, label string, q *quarantine) (*audit, error) {
	a, err := query(ctx, s, func(ctx context.Context, client *redis.Client) (*audit, error) {
		// With the credentials known to be good, a refusal below concerns that command alone.
		if err := client.Ping(ctx).Err(); err != nil && !redis.IsPermissionError(err) {
			return nil, err
		}
		a := &audit{label: label, atStake: "the marks of scheduled jobs, minimum holds and handed-over locks that no running client knows", settings: map[string]string{}}
		if q.length == 0 {
			a.atStake = "held locks and marks"
		}
		info, err := client.Info(ctx).Result()
		if err := a.unreadable(err, "INFO", "eviction, persistence and replicas"); err != nil {
			return nil, err
		}
		if q.length > 0 && !strings.Contains(client.Eval(ctx, "return redis.call('INFO', 'replication')", nil).String(), "master_replid:") {
			a.warn("allow this user INFO, or use a server that has it in scripts",
				"does not tell a script which incarnation it is, so a failover or a restart from a snapshot goes unnoticed and can give two holders")
		}
		for line := range strings.Lines(info) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			a.settings[name] = value
		}
		if a.settings["aof_enabled"] == "1" {
			config, err := client.ConfigGet(ctx, "appendfsync").Result()
			maps.Copy(a.settings, config)
			return a, a.unreadable(err, "CONFIG GET", "appendfsync")
		}
		return a, nil
	})
	return a, explain(err)
}

// unreadable turns the server's refusal of a command into a warning, and returns any other error.
func (a *audit) unreadable(err error, command, what string) error {
	if !isRefusal(err) {
		return err
	}
	a.warn("allow this user "+command+", or check by other means", "refuses %s, so %s could not be checked", command, what)
	return nil
}

func (a *audit) warn(fix, problem string, args ...any) {
	a.warnings = append(a.warnings, backend.Warning{Problem: a.label + " " + fmt.Sprintf(problem, args...), Fix: fix})
}

func (a *audit) eviction() {
	if policy := a.settings["maxmemory_policy"]; policy != "" && policy != "noeviction" {
		a.warn("set maxmemory-policy noeviction", "has maxmemory-policy %s, so under a memory limit it can evict a held lock, which pauses its name and can cost its lease", policy)
	}
}

func (a *audit) persistence() {
	if a.settings["aof_enabled"] == "0" {
		a.warn("set appendonly yes and appendfsync always", "has appendonly no, so a restart forgets %s", a.atStake)
	}
	if fsync := a.settings["appendfsync"]; fsync != "" && fsync != "always" {
		a.warn("set appendfsync always", "has appendfsync %s, so a power cut can forget %s", fsync, a.atStake)
	}
}

func (a *audit) replication(wanted int) {
	replicas, err := strconv.Atoi(a.settings["connected_slaves"])
	switch {
	case err != nil:
	case a.settings["role"] != "master":
		a.warn("connect to its primary", "is a replica, so it cannot keep locks")
	case replicas > wanted:
		a.warn(fmt.Sprintf("set replicas=%d", replicas),
			"has %d replicas and grants wait for %d, so a failover can forget %s", replicas, wanted, a.atStake)
	case replicas < wanted:
		a.warn("attach more replicas, or lower replicas=",
			"has %d replicas and grants wait for %d, so every grant fails", replicas, wanted)
	}
}
