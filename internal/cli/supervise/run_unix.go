//go:build unix

package supervise

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/anylock/anylock"
)

// Forwarded are the signals that a caller should catch and put on Command.Signals.
var Forwarded = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// termEcho is how soon after a TERM another counts as the same. timeout(1) sends one to
// its child, and then one to the group that the child is in.
const termEcho = 500 * time.Millisecond

// Run runs c under l. An error means that c could not be started, or that the
// watchdog failed; either way none of c's group is left.
func Run(l anylock.Lease, c Command) (Result, error) {
	tty := openTerminal()
	defer tty.close()
	adoptOrphans()
	foreground := tty.wanted()
	line, watchdog, err := startWatchdog(c, foreground)
	if err != nil {
		return Result{}, fmt.Errorf("start the watchdog: %w", err)
	}
	defer func() {
		_ = line.Close()
		_ = watchdog.Wait()
	}()

	orders, reports := json.NewEncoder(line), receive[report](line)
	limits := deadlines{lease: l, stopAt: c.StopAt, grace: c.Grace}
	overdueTimer := time.NewTimer(time.Hour)
	defer overdueTimer.Stop()
	var group int
	var signals <-chan os.Signal // nil until there is a group to pass them to
	var interrupted, signalled bool
	var lastTerm time.Time
	var overdue Ended // what this process killed, in the watchdog's place
	feed := func(passTerm bool) {
		// If the watchdog is gone, its reports say so.
		_ = orders.Encode(order{
			Term: onClock(limits.term), Kill: onClock(limits.kill),
			Grace: c.Grace, SpareLeftovers: c.SpareLeftovers, PassTerm: passTerm,
		})
	}
	for {
		if limits.update() {
			feed(false)
			// Should the watchdog be the one that is stopped, this process stands in.
			overdueTimer.Reset(time.Until(limits.kill))
		}
		select {
		case <-limits.next():
		case <-overdueTimer.C:
			if group != 0 && unix.Kill(-group, unix.SIGKILL) == nil {
				overdue = Ended{Group: group, Killed: true}
				overdue.add(members(group))
			}
			_ = watchdog.Process.Signal(unix.SIGCONT)
		case sig := <-signals:
			signalled = signalled || sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGTERM
			switch {
			case sig != unix.SIGTERM:
				interrupted = interrupted || sig == unix.SIGINT
				_ = unix.Kill(-group, sig.(syscall.Signal))
			case time.Since(lastTerm) > termEcho:
				lastTerm = time.Now()
				feed(true)
			}
		case r, ok := <-reports:
			switch {
			case !ok:
				ended := killOrphans(group)
				tty.takeBack(group)
				return Result{Ended: ended, Signalled: signalled}, errors.New("the watchdog died, so the command was killed")
			case r.Errno != 0:
				if foreground { // a child takes the terminal before it tries to exec
					tty.give(syscall.Getpgrp())
				}
				return Result{}, &os.PathError{Op: "run", Path: c.Path, Err: r.Errno}
			case r.Result != nil:
				switch lent := tty.belongsTo(group); {
				case r.Result.Interrupt == 0 || lent == interrupted: // a key's INT comes to whoever has the terminal
					r.Result.Interrupt = 0
				case lent:
					r.Result.Interrupt = missed
				}
				tty.takeBack(group)
				if overdue.Killed {
					r.Result.Expired = r.Result.Expired || r.Result.Code == 128+int(unix.SIGKILL)
					r.Result.Ended.merge(overdue)
				}
				r.Result.Signalled = signalled
				return *r.Result, nil
			case r.Stopped != 0:
				tty.stopped(group, r.Stopped)
			default:
				group, signals = r.Group, c.Signals
			}
		}
	}
}

func startWatchdog(c Command, foreground bool) (*os.File, *exec.Cmd, error) {
	// The watchdog inherits its end under the number that it has here. ExtraFiles
	// would put it at 3, over a file that the command may be meant to get.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(ends[1])
	unix.CloseOnExec(ends[0])
	if err := unix.SetNonblock(ends[0], true); err != nil {
		return nil, nil, err
	}
	line := os.NewFile(uintptr(ends[0]), "watchdog")

	self, err := executable()
	if err != nil {
		return nil, nil, err
	}
	watchdog := &exec.Cmd{
		Path:  self,
		Args:  append([]string{watchdogName, strconv.Itoa(ends[1]), strconv.FormatBool(foreground), c.Path}, c.Args...),
		Env:   c.Env,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		// In a group of its own, it is spared what is sent to this job.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	return line, watchdog, watchdog.Start()
}

// killOrphans does the work of a watchdog that died.
func killOrphans(group int) Ended {
	if group == 0 || unix.Kill(-group, unix.SIGKILL) != nil {
		return Ended{}
	}
	ended := Ended{Group: group, Killed: true}
	ended.add(members(group))
	for end := time.Now().Add(unkillable); unix.Kill(-group, unix.SIGKILL) == nil && time.Now().Before(end); time.Sleep(time.Millisecond) {
		_, _ = unix.Wait4(-group, nil, unix.WNOHANG, nil)
	}
	return ended
}
