package scene

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/worker"
)

// Worker is a worker's process.
type Worker struct {
	scene   *Scene
	id      int
	command []string
	config  worker.Config

	cmd    *exec.Cmd     // nil unless it started
	gone   chan struct{} // closed when it has exited and all its reports are in
	killed atomic.Bool

	sending sync.Mutex
	orders  *json.Encoder

	// Guarded by Scene.mu.
	lease       int // where its last lease is in the history
	linkChanges int
	heldBack    bool
}

// ID is the worker's number in the history.
func (w *Worker) ID() int { return w.id }

// String names the worker as reports do.
func (w *Worker) String() string { return history.WorkerName(w.id) }

func (w *Worker) start(context.Context) error {
	var stderr bytes.Buffer
	cmd := exec.Command(w.command[0], w.command[1:]...)
	// Not our environment: a driver would take settings, or a proxy, from it.
	cmd.Env, cmd.Stderr = []string{"GOMAXPROCS=2"}, &stderr
	detach(cmd)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	w.cmd, w.gone, w.orders = cmd, make(chan struct{}), json.NewEncoder(stdin)
	w.killed.Store(false)
	err = w.orders.Encode(w.config)
	go func() {
		defer close(w.gone)
		w.listen(json.NewDecoder(stdout))
		if err := cmd.Wait(); !w.killed.Load() {
			w.scene.fail(fmt.Errorf("worker %s ended (%w): %.2000s", w, err, &stderr))
		}
	}()
	return err
}

func (w *Worker) listen(reports *json.Decoder) {
	for {
		var r worker.Report
		if reports.Decode(&r) != nil {
			return
		}
		if answer, due := w.scene.take(w, r); due {
			w.send(answer)
		}
	}
}

func (w *Worker) send(o worker.Order) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.orders.Encode(o) // a worker's death is reported where it is waited for
}

func (w *Worker) kill() {
	if w.cmd != nil {
		w.killed.Store(true)
		_ = w.cmd.Process.Kill() // fails only for one that is gone
		<-w.gone
	}
}

// Kill ends the worker as kill -9 does.
func (w *Worker) Kill() {
	w.scene.Inflict(w.String()+" killed", func(context.Context) error { w.kill(); return nil })
}

// Retire ends an idle worker. Calling replace starts another in its place, whose client
// has never seen the store.
func (w *Worker) Retire() (replace func()) {
	w.kill()
	return func() { w.scene.Do("start a worker", w.start) }
}

// Pause stops the whole process until resume is called.
func (w *Worker) Pause() (resume func()) {
	end := w.scene.Begin(w.String() + " paused")
	w.scene.Do("pause a worker", func(context.Context) error { return pause(w.cmd.Process) })
	return func() {
		end()
		w.scene.Do("resume a worker", func(context.Context) error { return unpause(w.cmd.Process) })
	}
}

// Link changes the worker's network, and reports whether the change before had held
// any traffic back.
func (w *Worker) Link(change worker.LinkChange) (heldBack bool) {
	s := w.scene
	if s.ctx.Err() != nil {
		return false
	}
	s.mu.Lock()
	before := w.linkChanges
	s.mu.Unlock()
	w.send(worker.Order{Link: change})
	s.Require(s.Wait(Generous, func(*history.History) bool {
		heldBack = w.heldBack
		return w.linkChanges > before
	}), "a worker did not change its link")
	return heldBack
}
