package otellock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

const (
	nameKey    = attribute.Key("anylock.name")
	storeKey   = attribute.Key("anylock.store")
	modeKey    = attribute.Key("anylock.mode")
	tokenKey   = attribute.Key("anylock.token")
	outcomeKey = attribute.Key("anylock.outcome")
)

// request follows one request through its wait and then its hold.
type request struct {
	*instruments
	describe trace.SpanStartOption
	labels   metric.MeasurementOption

	// These belong to the wait, and from the grant on to the hold.
	ctx   context.Context
	span  trace.Span
	since time.Time
}

func (in *instruments) begin(ctx context.Context, r anylock.TraceRequest) *request {
	labels := []attribute.KeyValue{storeKey.String(text(r.Store)), modeKey.String(mode(r.Limit))}
	q := &request{instruments: in, describe: trace.WithAttributes(append(slices.Clip(labels), nameKey.String(text(r.Name)))...)}
	if in.label != nil {
		labels = append(labels, nameKey.String(text(in.label(r.Name))))
	}
	q.labels = metric.WithAttributeSet(attribute.NewSet(labels...))
	in.startCounters(q.labels)

	q.start(ctx, "anylock.wait")
	q.waiting.Add(q.ctx, 1, q.labels)
	return q
}

func (q *request) refused(err error) {
	q.waiting.Add(q.ctx, -1, q.labels)
	q.finish(q.waitTime, err)
}

func (q *request) granted(ctx context.Context, token anylock.Token) context.Context {
	q.waiting.Add(q.ctx, -1, q.labels)
	q.finish(q.waitTime, nil)

	ctx = q.start(ctx, "anylock.hold")
	q.span.SetAttributes(tokenKey.String(token.String())) // many viewers round numbers above 2^53
	q.held.Add(q.ctx, 1, q.labels)
	return ctx
}

func (q *request) renewFailed(err error) {
	q.span.AddEvent("renewal failed", trace.WithAttributes(attribute.String("exception.message", text(err.Error()))))
	q.renewalFailures.Add(q.ctx, 1, q.labels)
}

func (q *request) ended(cause error) {
	q.held.Add(q.ctx, -1, q.labels)
	q.finish(q.holdTime, cause)
}

func (q *request) lost(error) { q.losses.Add(q.ctx, 1, q.labels) }

func (q *request) start(ctx context.Context, span string) context.Context {
	ctx, q.span = q.tracer.Start(ctx, span, q.describe)
	q.ctx, q.since = context.WithoutCancel(ctx), time.Now()
	return ctx
}

func (q *request) finish(duration metric.Float64Histogram, err error) {
	result, failed := outcome(err)
	duration.Record(q.ctx, time.Since(q.since).Seconds(), q.labels, metric.WithAttributes(outcomeKey.String(result)))
	q.span.SetAttributes(outcomeKey.String(result))
	if failed {
		q.span.SetStatus(codes.Error, text(err.Error()))
	}
	q.span.End()
}

// outcome names the way in which a wait or a hold ended. Contention and a
// caller's own choices are no failures.
func outcome(err error) (name string, failed bool) {
	switch {
	case err == nil:
		return "granted", false
	case errors.Is(err, anylock.ErrReleased):
		return "released", false
	case errors.Is(err, anylock.ErrDetached):
		return "detached", false
	case errors.Is(err, anylock.ErrLost):
		return "lost", true
	case errors.Is(err, anylock.ErrClosed):
		return "closed", false
	case errors.Is(err, anylock.ErrUnavailable):
		return "unavailable", true
	case errors.Is(err, anylock.ErrBusy):
		return "busy", false
	case errors.Is(err, anylock.ErrDenied):
		return "denied", true
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return "canceled", false
	default:
		return "error", true
	}
}

func mode(limit int) string {
	switch limit {
	case backend.Exclusive:
		return "exclusive"
	case backend.Shared:
		return "shared"
	default:
		return "permit"
	}
}

// text makes s fit for OTLP, where invalid UTF-8 fails the whole batch.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
