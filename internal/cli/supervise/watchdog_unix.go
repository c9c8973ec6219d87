//go:build unix

package supervise

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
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
)

// order gives the watchdog new deadlines. They are absolute, since the sender
// can be stopped between working them out and sending them.
type order struct {
	Term, Kill time.Duration
	// Warned means that a TERM has been passed on, so if the sender is then killed
	// the group has had its grace. An outer anylock run ends an inner one that way.
	Warned bool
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
func Main() {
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
	os.Exit(0)
}

type watchdog struct {
	orders  <-chan order
	reports *json.Encoder

	order
	group  int
	result Result
	exited bool // the command itself has
	ending bool // the group has been sent TERM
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
		}
		select {
		case <-children:
		case <-time.After(wait):
		case o, ok := <-w.orders:
			switch {
			case !ok:
				w.orders = nil
				if w.Warned {
					w.Kill = min(w.Kill, clock())
				}
				w.end()
			case w.ending:
				w.Kill, w.Warned = min(w.Kill, o.Kill), o.Warned
			default:
				w.order = o
			}
		}
	}
	w.send(report{Result: &w.result})
}

// step does what is due, and reports whether any of the group is left.
func (w *watchdog) step() bool {
	w.reap()
	if w.exited && unix.Kill(-w.group, 0) == unix.ESRCH {
		return false
	}
	now := clock()
	if !w.ending && (w.exited || now >= w.Term) {
		w.result.Expired = !w.exited
		w.end()
	}
	if now >= w.Kill {
		_ = unix.Kill(-w.group, unix.SIGKILL)
	}
	return now < w.Kill+unkillable
}

// end sends TERM, and brings KILL forward to follow it.
func (w *watchdog) end() {
	if !w.ending {
		w.ending = true
		w.Kill = min(w.Kill, clock()+min(w.Kill-w.Term, 10*time.Second))
		_ = unix.Kill(-w.group, unix.SIGTERM)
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
		}
	}
}
