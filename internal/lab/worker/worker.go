package worker

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// A round's work takes from leastWork to three times that.
const leastWork = 2 * time.Millisecond

// glance is how often a holder looks at its lease during long work.
const glance = 20 * time.Millisecond

type worker struct {
	Config
	near, far *faultnet.Link
	lock      lockFunc
	random    *rand.Rand

	// inGap is when a control's Lock reached its gap, by which time it was granted.
	inGap time.Duration

	mu      sync.Mutex
	out     *json.Encoder
	seq     int
	awaited chan Order // for the answer to seq
}

// Run works until in ends. It leaves its goroutines to the end of the process.
func Run(in io.Reader, out io.Writer) (err error) {
	orders := json.NewDecoder(in)
	w := &worker{near: faultnet.New(), far: faultnet.New(), out: json.NewEncoder(out)}
	if err := orders.Decode(&w.Config); err != nil {
		return err
	}
	w.random = rand.New(rand.NewPCG(w.Seed, uint64(w.ID)))
	if w.lock, err = w.open(); err != nil {
		return err
	}
	go func() {
		for {
			w.round(context.Background())
		}
	}()
	for {
		var o Order
		if err := orders.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		w.obey(o)
	}
}

// round is what a careful user would write: lock, read, work, check the lease, write.
func (w *worker) round(ctx context.Context) {
	ttl := max(w.TTL, (<-w.reach(Report{Point: Idle})).TTL)
	asked := w.now()
	w.inGap = 0
	l, err := w.lock(ctx, ttl)
	granted := w.now()
	switch {
	case errors.Is(err, anylock.ErrBusy):
		w.report(Report{Refusal: &history.Refusal{Worker: w.ID, Asked: asked}})
		return
	case err != nil:
		w.report(Report{Failure: err.Error()})
		time.Sleep(glance)
		return
	case w.inGap != 0:
		granted = w.inGap
	}

	record := &history.Lease{Worker: w.ID, Token: l.Token(), Granted: granted}
	w.look(l, record)
	read := (<-w.reach(Report{Point: Reading, Token: l.Token(), Lease: record})).Counters
	if w.work(l, record) {
		<-w.reach(Report{Point: Checked, Lease: record})
		<-w.reach(Report{Point: Writing, Token: l.Token(), Counters: Counters{read.Plain + 1, read.Fenced + 1}})
	}
	w.look(l, record)
	record.Left = w.now()
	w.report(Report{Lease: record})
	_ = l.Unlock(ctx) // the history shows what came of it
}

// work lasts until the lab lets it end, and reports whether the lease is still held.
func (w *worker) work(l lease, record *history.Lease) bool {
	time.Sleep(leastWork + time.Duration(w.random.Int64N(int64(2*leastWork))))
	done := w.reach(Report{Point: Working})
	for w.look(l, record) {
		select {
		case <-done:
			return w.look(l, record)
		case <-l.Context().Done():
		case <-time.After(glance):
			w.report(Report{Lease: record})
		}
	}
	return false
}

// look notes what the lease says, and reports whether it is held. The clock is read
// first, so that a stall here can only make the lease seem shorter.
func (w *worker) look(l lease, record *history.Lease) bool {
	now := w.now()
	record.ValidUntil = max(record.ValidUntil, now+time.Until(l.ValidUntil()))
	if l.Err() != nil {
		return false
	}
	record.Live = now
	return true
}

func (w *worker) now() time.Duration { return Clock() - w.Origin }

// reach tells the lab of a point, and returns where its answer will come.
func (w *worker) reach(r Report) <-chan Order {
	answer := make(chan Order, 1)
	w.mu.Lock()
	w.seq++
	r.Seq, w.awaited = w.seq, answer
	w.mu.Unlock()
	w.report(r)
	return answer
}

func (w *worker) report(r Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.out.Encode(r) // if the lab has gone, Run is about to return
}

func (w *worker) obey(o Order) {
	if o.Link != "" {
		held := w.near.Held()
		map[LinkChange]func(){
			Blackhole: w.near.Blackhole, HoldRequests: w.near.HoldRequests, HoldReplies: w.near.HoldReplies,
			Cut: w.near.Cut, Strand: w.near.Strand, Deliver: w.near.Deliver, Heal: w.near.Heal,
			CutFar: w.far.Cut, HealFar: w.far.Heal,
		}[o.Link]()
		w.report(Report{Link: o.Link, HeldBack: held})
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if o.Seq == w.seq {
		w.awaited <- o
	}
}
