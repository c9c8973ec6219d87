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
	jsonName
	ID      string        `json:"id"`
	Owner   string        `json:"owner"`
	Token   anylock.Token `json:"token"`
	Held    bool          `json:"held"`
	Revoked bool          `json:"revoked"`
	Limit   int           `json:"limit"`
	Foreign bool          `json:"foreign"`
	Waiters int           `json:"waiters"`
	Since   time.Time     `json:"since,omitzero"`
	Granted time.Time     `json:"granted,omitzero"`
	Expires time.Time     `json:"expires,omitzero"`
}

func (entries claimList) jsonRows() any {
	waiters := entries.waitersByName()
	rows := make([]jsonEntry, len(entries))
	for i, e := range entries {
		rows[i] = jsonEntry{
			jsonName: newJSONName(e.Name), ID: e.ID, Owner: e.Owner, Token: e.Token, Held: e.Held, Limit: e.Limit,
			Revoked: claimid.IsRevoked(e.ID), Foreign: e.Foreign, Waiters: waiters[e.Name],
			Since: e.Since.UTC(), Granted: e.Granted.UTC(), Expires: e.Expires.UTC(),
		}
	}
	return rows
}
