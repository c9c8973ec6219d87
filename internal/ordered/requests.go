package ordered

import (
	"context"

	"github.com/anylock/anylock/backend"
)

// Withdraw ends an Acquire that has stored a claim and must not keep it. It
// releases the claim, and fails with reason.
func Withdraw(ctx context.Context, b backend.Backend, c backend.Claim, reason error) (backend.Ticket, error) {
	if _, err := b.Release(ctx, c); err != nil {
		return backend.Ticket{}, err
	}
	return backend.Ticket{}, reason
}

// Pack shares a batch out among transactions of up to maxOps operations. describe gives
// a request's number of operations, and its group or "". No two requests of a group share
// a transaction: a store gives one number to all that it creates in one, and so no order.
func Pack[Req any](requests []Req, maxOps int, describe func(Req) (ops int, group string)) (transactions [][]Req) {
	var sizes []int
	first := map[string]int{} // the first transaction that a request of each group may join
	for _, r := range requests {
		ops, group := describe(r)
		at := first[group]
		for at < len(sizes) && sizes[at]+ops > maxOps {
			at++
		}
		if at == len(sizes) {
			transactions, sizes = append(transactions, nil), append(sizes, 0)
		}
		transactions[at] = append(transactions[at], r)
		sizes[at] += ops
		if group != "" {
			first[group] = at + 1
		}
	}
	return transactions
}
