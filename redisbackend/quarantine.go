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

// pollInService runs ask, and once more if it failed only because the set is new.
func (r *redlock) pollInService(ctx context.Context, ask func() *poll) *poll {
	p := ask()
	if p.failed() && p.count(statusQuarantined) > 0 && p.count("") == 0 && r.found(ctx) {
		return ask()
	}
	return p
}

// found ends the quarantine if every node answers and is empty, and reports
// whether it did. The nodes record which set they were empty in, so that any
// client can finish what another began.
func (r *redlock) found(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, surveyWait)
	defer cancel()
	survey := r.poll(&request{op: opSurvey})
	survey.await(ctx, func() bool { return survey.count("") > 0 })
	if survey.count(statusOK) < len(r.voters) {
		return false
	}

	var members []string
	for _, a := range survey.answers {
		members = append(members, fmt.Sprintf("%s %d\n", a.runID, a.number))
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

	p := r.newPoll()
	for _, a := range survey.answers {
		r.ask(p.ctx, a.from, &request{op: opFound, claim: backend.Claim{ID: set}, number: a.number}, p.deliver)
	}
	p.await(ctx, func() bool { return false })
	return p.has(statusOK)
}
