package anylock

import "context"

// TraceRequest describes a call that is about to ask the store for a name.
type TraceRequest struct {
	Name  string
	Store string // the store's URL, without credentials
	Limit int    // 1 exclusive, n permits, 0 shared
}

// Trace has the hooks for one request; any may be nil. They run on the
// goroutines that keep the lease alive, so they must not block.
type Trace struct {
	// Quarantined is called when the request begins to wait for the end of a quarantine.
	// The error says what happened to the store, and how long is left.
	Quarantined func(err error)
	// Refused is called if the request ends without a lease.
	Refused func(err error)
	// Granted is called otherwise. The lease's context has the values of the
	// context that it returns, which must be derived from ctx.
	Granted func(ctx context.Context, t Token) context.Context
	// RenewFailed is called for each try at renewing the lease that fails.
	RenewFailed func(err error)
	// Ended is called once after Granted, with the lease's Err.
	Ended func(cause error)
	// Lost is called after Ended if the lease was lost, also when only Unlock finds
	// that out.
	Lost func(err error)
}

// WithTrace calls start for each request, re-entry aside, and then the hooks
// that it returns. Several traces are called in the order given. Package
// contrib/otellock builds spans and metrics on it.
func WithTrace(start func(ctx context.Context, r TraceRequest) Trace) ClientOption {
	return func(c *config) { c.traces = append(c.traces, start) }
}

// traces are the hooks of one request.
type traces []Trace

func (all traces) granted(ctx context.Context, token Token) context.Context {
	for _, t := range all {
		if t.Granted != nil {
			ctx = t.Granted(ctx, token)
		}
	}
	return ctx
}

func (all traces) quarantined(err error) {
	all.report(err, func(t Trace) hook { return t.Quarantined })
}
func (all traces) refused(err error) { all.report(err, func(t Trace) hook { return t.Refused }) }
func (all traces) renewFailed(err error) {
	all.report(err, func(t Trace) hook { return t.RenewFailed })
}
func (all traces) ended(err error) { all.report(err, func(t Trace) hook { return t.Ended }) }
func (all traces) lost(err error)  { all.report(err, func(t Trace) hook { return t.Lost }) }

type hook = func(error)

func (all traces) report(err error, pick func(Trace) hook) {
	for _, t := range all {
		if f := pick(t); f != nil {
			f(err)
		}
	}
}
