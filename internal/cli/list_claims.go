package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/jsonform"
)

// claimList is holders and waiters, by name and then in queue order.
type claimList []anylock.Entry

func readClaims(ctx context.Context, client *anylock.Client, prefix string) (listing, error) {
	entries, err := collect(client.List(ctx, prefix))
	slices.SortStableFunc(entries, func(a, b anylock.Entry) int { return strings.Compare(a.Name, b.Name) })
	return claimList(entries), err
}

func (entries claimList) state() string {
	var b strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&b, "%q %q %q %v %t\n", e.Name, e.ID, e.Owner, e.Token, e.Held)
	}
	return b.String()
}

func (entries claimList) waitersByName() map[string]int {
	waiters := map[string]int{}
	for _, e := range entries {
		if !e.Held {
			waiters[e.Name]++
		}
	}
	return waiters
}

func (entries claimList) writeTable(table io.Writer) {
	fmt.Fprintln(table, "NAME\tSTATE\tMODE\tOWNER\tTOKEN\tAGE\tLEFT\tWAITERS\tID")
	waiters := entries.waitersByName()
	now := time.Now()
	for _, e := range entries {
		state, owner, token, id := "waiting", "-", "-", "-"
		switch {
		case claimid.IsRevoked(e.ID):
			state = "revoked"
		case e.Held:
			state = "held"
		}
		if e.Owner != "" {
			owner = word(e.Owner)
		}
		if e.Token != 0 {
			token = e.Token.String()
		}
		if e.ID != "" {
			id = word(e.ID)
		}
		age, left := span(ageFrom(e), now), span(now, e.Expires)
		fmt.Fprintln(table, strings.Join([]string{word(e.Name), state, modeOf(e), owner, token, age, left, strconv.Itoa(waiters[e.Name]), id}, "\t"))
	}
}

type jsonEntry struct {
	jsonform.Entry
	Waiters int `json:"waiters"`
}

func (entries claimList) jsonRows() any {
	waiters := entries.waitersByName()
	rows := make([]jsonEntry, len(entries))
	for i, e := range entries {
		rows[i] = jsonEntry{jsonform.EntryOf(e), waiters[e.Name]}
	}
	return rows
}
