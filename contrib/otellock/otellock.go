// Package otellock reports a client's locks to OpenTelemetry: a span for each
// wait and each hold, and metrics for both. docs/observability.md lists them.
package otellock

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/anylock/anylock"
)

const scope = "github.com/anylock/anylock/contrib/otellock"

// Option changes what [Instrument] reports, or where.
type Option func(*config)

type config struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
	label   func(name string) string
}

// WithTracerProvider replaces the global provider of spans.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithMeterProvider replaces the global provider of metrics.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithNameLabel gives metrics the attribute anylock.name, set to what label makes
// of a lock's name. Each value starts new time series, so map names to a few, such
// as "orders:42" to "orders". Without it, only spans have names.
func WithNameLabel(label func(name string) string) Option {
	return func(c *config) { c.label = label }
}

// Instrument returns the option that makes a client report. A failure to create a
// metric goes to [otel.Handle].
func Instrument(opts ...Option) anylock.ClientOption {
	c := config{tracers: otel.GetTracerProvider(), meters: otel.GetMeterProvider()}
	for _, opt := range opts {
		opt(&c)
	}
	in := &instruments{tracer: c.tracers.Tracer(scope), label: c.label}
	if err := in.createMetrics(c.meters.Meter(scope)); err != nil {
		otel.Handle(err)
	}
	in.startCounters()
	return anylock.WithTrace(func(ctx context.Context, r anylock.TraceRequest) anylock.Trace {
		q := in.begin(ctx, r)
		return anylock.Trace{Refused: q.refused, Granted: q.granted, RenewFailed: q.renewFailed, Ended: q.ended, Lost: q.lost}
	})
}

type instruments struct {
	tracer trace.Tracer
	label  func(name string) string

	waitTime, holdTime      metric.Float64Histogram
	waiting, held           metric.Int64UpDownCounter
	renewalFailures, losses metric.Int64Counter
}

// startCounters makes the series of failures exist at zero. One that began with
// the first failure would show no increase for an alert to see.
func (in *instruments) startCounters(labels ...metric.AddOption) {
	in.renewalFailures.Add(context.Background(), 0, labels...)
	in.losses.Add(context.Background(), 0, labels...)
}

func (in *instruments) createMetrics(m metric.Meter) error {
	// The default buckets are made for milliseconds.
	buckets := metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
	var errs [6]error
	in.waitTime, errs[0] = m.Float64Histogram("anylock.wait.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("Time from asking for a lock to its grant or refusal."))
	in.holdTime, errs[1] = m.Float64Histogram("anylock.hold.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("Time from a grant to the end of its lease."))
	in.waiting, errs[2] = m.Int64UpDownCounter("anylock.waiting", metric.WithUnit("{request}"),
		metric.WithDescription("Requests that wait for a lock."))
	in.held, errs[3] = m.Int64UpDownCounter("anylock.held", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that are held."))
	in.renewalFailures, errs[4] = m.Int64Counter("anylock.renewal.failures", metric.WithUnit("{failure}"),
		metric.WithDescription("Tries at renewing a lease that failed."))
	in.losses, errs[5] = m.Int64Counter("anylock.losses", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that ended before they were unlocked."))
	return errors.Join(errs[:]...)
}
