// Package clients runs one set of scenarios against the clients in other languages: see make test-clients.
//
// Each language has a puppet in testdata. It is started with "open URL" or "connect ADDRESS TOKEN CA",
// prints "ready" or "error KIND", and then takes lines of the form "ID VERB ARGUMENTS".
// Each of these verbs starts a call of that name, which runs beside the others:
//
//	lock NAME TTL_MS WAIT_MS PERMITS     a wait of -1 is for ever, and 0 permits are a read lock
//	do NAME TTL_MS MIN_HOLD_MS           with freeOnError
//	lead NAME TTL_MS
//	once NAME TICK_MS AT_LEAST_ONCE
//	resume HANDLE
//
// A call prints "ID granted TOKEN" when its work begins, "ID lost" when it is told of a loss, and at its end
// "ID done", "ID skipped" or "ID error KIND". The work of do, lead and once ends at a loss. These steer a call:
//
//	finish, fail     end its work, with success or with an error of the kind "work"
//	detach           the same, after printing "ID handle HANDLE"
//	cancel           ends its wait, with an error of the kind "cancelled"
//	valid            prints "ID valid true" or "ID valid false"
package clients
