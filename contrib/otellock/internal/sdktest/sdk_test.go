// Package sdktest_test tests otellock against the OpenTelemetry SDK. Beside the
// code, it would put the SDK in the go.sum of everyone who imports otellock.
package sdktest_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/otellock"
	"github.com/anylock/anylock/membackend"
)

type rig struct {
	*anylock.Client
	t       *testing.T
	store   *membackend.Backend
	spans   *tracetest.SpanRecorder
	tracers *trace.TracerProvider
	reader  *metric.ManualReader
}

func run(t *testing.T, test func(*testing.T, *rig), opts ...otellock.Option) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, store: membackend.New(), spans: tracetest.NewSpanRecorder(), reader: metric.NewManualReader()}
		r.tracers = trace.NewTracerProvider(trace.WithSpanProcessor(r.spans))
		opts = append(opts, otellock.WithTracerProvider(r.tracers), otellock.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(r.reader))))
		var err error
		r.Client, err = anylock.New(r.store, otellock.Instrument(opts...))
		want(t, err, nil)
		defer r.Close()
		test(t, r)
	})
}

func want(t *testing.T, got, kind error) {
	t.Helper()
	if !errors.Is(got, kind) {
		t.Fatalf("got the error %v, want %v", got, kind)
	}
}

// metrics returns each series' sum, under the metric's name, outcome and lock name.
func (r *rig) metrics() map[string]float64 {
	synctest.Wait()
	var collected metricdata.ResourceMetrics
	want(r.t, r.reader.Collect(r.t.Context(), &collected), nil)
	if len(collected.ScopeMetrics) == 0 {
		r.t.Fatal("there are no metrics")
	}
	sums := map[string]float64{}
	add := func(series string, labels attribute.Set, n float64) {
		for _, key := range []attribute.Key{"anylock.outcome", "anylock.name"} {
			if v, ok := labels.Value(key); ok {
				series += " " + v.AsString()
			}
		}
		sums[series] += n
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(m.Name, p.Attributes, float64(p.Value))
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(m.Name, p.Attributes, p.Sum)
			}
		}
	}
	return sums
}

// hasMetrics also expects the counters of failures, at zero.
func (r *rig) hasMetrics(want map[string]float64) {
	r.t.Helper()
	want["anylock.losses"], want["anylock.renewal.failures"] = 0, 0
	if got := r.metrics(); !maps.Equal(got, want) {
		r.t.Errorf("got the metrics %v, want %v", got, want)
	}
}

func TestCountersExistBeforeAnyRequest(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) { r.hasMetrics(map[string]float64{}) })
}

func TestMetricsOfContention(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l, err := r.Lock(t.Context(), "a")
		want(t, err, nil)
		go func() { _, _ = r.Lock(t.Context(), "a", anylock.WithMaxWait(2*time.Second)) }()
		r.hasMetrics(map[string]float64{"anylock.held": 1, "anylock.waiting": 1, "anylock.wait.duration granted": 0})

		time.Sleep(3 * time.Second)
		want(t, l.Unlock(t.Context()), nil)
		r.hasMetrics(map[string]float64{
			"anylock.held": 0, "anylock.waiting": 0, "anylock.wait.duration granted": 0,
			"anylock.wait.duration busy": 2, "anylock.hold.duration released": 3,
		})
		for _, s := range r.spans.Ended() {
			if s.Status().Code == codes.Error {
				t.Errorf("%s failed: %s", s.Name(), s.Status().Description)
			}
		}
	})
}

func TestNameLabel(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		_, err := r.Lock(t.Context(), "orders:42")
		want(t, err, nil)
		r.hasMetrics(map[string]float64{
			"anylock.held orders": 1, "anylock.waiting orders": 0, "anylock.wait.duration granted orders": 0,
			"anylock.losses orders": 0, "anylock.renewal.failures orders": 0,
		})
	}, otellock.WithNameLabel(func(name string) string { return name[:6] }))
}

func TestLoss(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l, err := r.Lock(t.Context(), "a")
		want(t, err, nil)
		r.store.SetDown(true)
		<-l.Context().Done()
		r.store.SetDown(false)
		want(t, l.Unlock(t.Context()), anylock.ErrLost)

		m, hold := r.metrics(), r.spans.Ended()[1]
		if m["anylock.losses"] != 1 || m["anylock.held"] != 0 || m["anylock.renewal.failures"] == 0 || m["anylock.hold.duration lost"] == 0 {
			t.Errorf("got the metrics %v", m)
		}
		if hold.Status().Code != codes.Error || float64(len(hold.Events())) != m["anylock.renewal.failures"] {
			t.Errorf("the hold has the status %v and %d events", hold.Status(), len(hold.Events()))
		}
	})
}

func TestSpans(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var token anylock.Token
		ctx, caller := r.tracers.Tracer("").Start(t.Context(), "caller")
		want(t, r.Do(ctx, "a\xff", func(ctx context.Context, l anylock.Lease) error {
			_, work := r.tracers.Tracer("").Start(ctx, "work")
			work.End()
			token = l.Token()
			return nil
		}), nil)

		spans := r.spans.Ended()
		if len(spans) != 3 || spans[0].Name() != "anylock.wait" || spans[2].Name() != "anylock.hold" {
			t.Fatalf("got the spans %v", tracetest.SpanStubsFromReadOnlySpans(spans))
		}
		wait, work, hold := spans[0], spans[1], spans[2]
		if !wait.Parent().Equal(caller.SpanContext()) || !hold.Parent().Equal(caller.SpanContext()) || !work.Parent().Equal(hold.SpanContext()) {
			t.Error("the wait and the hold must be the caller's children, and the work the hold's")
		}
		for key, value := range map[string]string{"anylock.name": "a\uFFFD", "anylock.mode": "exclusive", "anylock.token": token.String()} {
			if !slices.Contains(hold.Attributes(), attribute.String(key, value)) {
				t.Errorf("the hold lacks %s=%q: %v", key, value, hold.Attributes())
			}
		}
	})
}
