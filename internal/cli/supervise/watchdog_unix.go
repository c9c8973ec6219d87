//go:build unix

package supervise

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// watchdogName is the watchdog's argv[0]. It lacks the program's own name, so
	// that killing by that name spares it.
	watchdogName = "lease-watchdog"
	// unkillable is how long to wait for a group after KILL. What is left by then is
	// a zombie, or stuck in the kernel, and runs no more of its code.
	unkillable = 5 * time.Second
	// A command can exit before the daemon that it started has left the group. So what it
	// leaves gets no TERM for shortestSettle, nor while any of it is busy, up to longestSettle.
	shortestSettle = 200 * time.Millisecond
	longestSettle  = 2 * time.Second
)

// order gives the watchdog new deadlines. They are absolute, since the sender
// can be stopped between working them out and sending them.
type order struct {
	Term, Kill time.Duration
	// Grace and SpareLeftovers are the Command's.
	Grace          *time.Duration
	SpareLeftovers bool
	// PassTerm asks for a TERM now. The watchdog sends them all, so that it adds none of
	// its own to one that was passed on.
	PassTerm bool
}

// report is one piece of news from the watchdog.
type report struct {
	Errno   syscall.Errno  // the command did not start
	Group   int            // it started
	Stopped syscall.Signal // it stopped
	Result  *Result        // its group is dead
}

// clock is the same in every process, and runs while the machine sleeps.
func clock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clockID, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// onClock converts t. A pause between its two readings makes the result earlier.
func onClock(t time.Time) time.Duration { return clock() + time.Until(t) }

// receive yields the messages on a line, and closes the channel at its end.
func receive[T order | report](line io.Reader) <-chan T {
	messages := make(chan T, 1)
	go func() {
		defer close(messages)
		for decoder := json.NewDecoder(line); ; {
			var m T
			if decoder.Decode(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}

// Main does the watchdog's work and exits, if this process is one. Call it first.
// It calls tell if the process that called Run is no longer there to get the result.
func Main(tell func(Ended)) {
	if len(os.Args) < 5 || os.Args[0] != watchdogName {
		return
	}
	fd, _ := strconv.Atoi(os.Args[1])
	unix.CloseOnExec(fd)
	line := os.NewFile(uintptr(fd), "line")
	for _, sig := range Forwarded {
		// Caught, not ignored: the command would inherit that.
		if !signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	w := watchdog{orders: receive[order](line), reports: json.NewEncoder(line)}
	w.run(os.Args[2] == "true", os.Args[3], os.Args[4:])
	if w.orders == nil {
		signal.Ignore(unix.SIGTTOU) // or a terminal could stop this process for good
		tell(w.result.Ended)
	}
	os.Exit(0)
}

type watchdog struct {
	orders  <-chan order // nil once the line has closed
	reports *json.Encoder

	order
	group    int
	result   Result
	exited   bool          // the command itself has
	finished bool          // it did so by itself, and not of a signal
	exitedAt time.Duration // on the clock
	warned   bool          // a TERM has been passed on
	ending   bool          // the group has had its TERM, and KILL is on its way
}

func (w *watchdog) send(r report) { _ = w.reports.Encode(r) } // orders shows a closed line

func (w *watchdog) run(foreground bool, path string, args []string) {
	w.order = <-w.orders
	if clock() >= w.Term {
		w.send(report{Result: &Result{Expired: true}})
		return
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	adoptOrphans()
	runtime.LockOSThread() // a parent-death signal follows the thread that forked

	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: commandAttr(foreground)}
	var err error
	w.group, err = syscall.ForkExec(path, args, attr)
	if isShellScript(path, err) {
		w.group, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
	}
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		w.send(report{Errno: errno})
		return
	}
	w.send(report{Group: w.group})

	for w.step() {
		// Timers stand still while the machine sleeps, so no wait is long.
		wait := min(w.Term-clock(), 100*time.Millisecond)
		if w.ending {
			wait = 2 * time.Millisecond
		} else if w.exited {
			wait = min(wait, 10*time.Millisecond)
		}
		select {
		case <-children:
		case <-time.After(wait):
		case o, ok := <-w.orders:
			if ok {
				w.obey(o)
			} else {
				w.abandoned()
			}
		}
	}
	w.send(report{Result: &w.result})
}

func (w *watchdog) obey(o order) {
	if w.ending {
		w.Kill = min(w.Kill, o.Kill)
	} else {
		w.order = o
	}
	if o.PassTerm {
		w.warned = true
		_ = unix.Kill(-w.group, unix.SIGTERM)
		if w.Grace != nil {
			w.end()
		}
	}
}

// abandoned ends the group of a sender that was killed. If that followed a TERM, the group
// has had its grace: an outer anylock run ends an inner one that way.
func (w *watchdog) abandoned() {
	w.orders = nil
	if w.warned {
		w.Kill = min(w.Kill, clock())
	}
	w.end()
}

// step does what is due, and reports whether any of the group is left to wait for.
func (w *watchdog) step() bool {
	w.reap()
	if w.exited && unix.Kill(-w.group, 0) == unix.ESRCH {
		return false
	}
	if w.finished && w.SpareLeftovers {
		return false
	}
	if !w.ending && (clock() >= w.Term || w.exited && w.settled()) {
		w.result.Expired = !w.exited
		w.end()
	}
	now := clock()
	if now >= w.Kill {
		w.kill()
	}
	return now < w.Kill+unkillable
}

// settled reports whether what the command left has had its time to leave the group.
func (w *watchdog) settled() bool {
	since := clock() - w.exitedAt
	switch {
	case !w.finished || since >= longestSettle:
		return true
	case since < shortestSettle:
		return false
	}
	return !slices.ContainsFunc(w.living(), func(m member) bool { return m.busy })
}

// living lists the group, unless that would put KILL at risk.
func (w *watchdog) living() []member {
	all := membersWithin(w.group, min((w.Kill-clock())/4, time.Second))
	return slices.DeleteFunc(all, func(m member) bool { return m.dead })
}

// end sends TERM, unless one has been passed on, and brings KILL forward to follow it.
func (w *watchdog) end() {
	if w.ending {
		return
	}
	w.ending = true
	w.result.Ended.Leftovers = w.exited
	w.result.Ended.add(w.living())
	if !w.warned && unix.Kill(-w.group, unix.SIGTERM) == nil {
		w.result.Ended.Group = w.group
	}
	grace := min(max(w.Kill-w.Term, 0), longestDefaultGrace)
	if w.Grace != nil {
		grace = *w.Grace
	}
	w.Kill = min(w.Kill, clock()+grace)
}

// kill lists the group only after the signal, which must not wait. The dead are there until they are reaped.
func (w *watchdog) kill() {
	ended := &w.result.Ended
	if unix.Kill(-w.group, unix.SIGKILL) == nil && !ended.Killed {
		ended.Group, ended.Killed = w.group, true
		ended.add(members(w.group))
	}
}

// reap collects the command and its orphans, whose zombies would keep the group alive.
func (w *watchdog) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil)
		switch {
		case err != nil || pid == 0:
			return
		case pid != w.group:
		case status.Stopped():
			w.send(report{Stopped: status.StopSignal()})
		case status.Signaled():
			w.exited, w.result.Code = true, 128+int(status.Signal())
			if status.Signal() == unix.SIGINT {
				w.result.Interrupt = Received
			}
		default:
			w.exited, w.result.Code = true, status.ExitStatus()
			w.finished, w.exitedAt = !w.warned && !w.ending, clock()
		}
	}
}
