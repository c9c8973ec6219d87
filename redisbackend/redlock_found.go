package redisbackend

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// surveyWait is how long every node has to answer when a set may be new.
const surveyWait = 2 * time.Second

// askInService runs ask, and once more if it failed only because the set is new.
func (r *redlock) askInService(ctx context.Context, ask func() *broadcast) *broadcast {
	b := ask()
	if b.failed() && b.count(statusFailed) == 0 && slices.ContainsFunc(b.answers, answer.forgetful) && r.found(ctx) {
		b = ask()
	}
	if b.failed() && b.count(statusQuarantined) > 0 {
		// Only the rest can tell a quarantine, which is waited for, from an outage.
		b.await(ctx, func() bool { return b.answered() || b.down() })
	}
	return b
}

// forgetful reports whether the node is in the quarantine that founding a set can end.
func (a answer) forgetful() bool { return a.status == statusQuarantined && a.rows[0] == "forgetful" }

// found ends the long quarantine if every node answers and is empty, and reports whether
// it did. Each node's marker still has its say. The nodes record which set they were empty
// in, so that any client can finish what another began.
func (r *redlock) found(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, surveyWait)
	defer cancel()
	survey := r.broadcast(ctx, &request{op: opSurvey})
	survey.await(ctx, func() bool { return survey.count(statusFailed) > 0 })
	if survey.count(statusOK) < len(r.voters) {
		return false
	}

	var members []string
	for _, a := range survey.answers {
		members = append(members, fmt.Sprintf("%s %d\n", a.server.runID, a.number))
	}
	slices.Sort(members)
	sum := sha256.Sum256([]byte(strings.Join(members, "")))
	set := hex.EncodeToString(sum[:16])
	for _, a := range survey.answers {
		// A node whose quarantine has run out may have voted since it was empty.
		if origin := a.rows[0]; origin != set && (origin != "empty" || a.recheck == 0) {
			return false
		}
	}

	b := r.newBroadcast(ctx)
	for _, a := range survey.answers {
		b.ask(a.node, &request{op: opFound, claim: backend.Claim{ID: set}, number: a.number})
	}
	b.await(ctx, func() bool { return false })
	return b.has(statusOK)
}
