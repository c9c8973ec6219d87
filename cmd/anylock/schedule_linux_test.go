package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

// fire runs a job on a host in a zone, at a time of its clock, and reports whether it ran.
func fire(u *cmdtest.User, zone, period, at string) bool {
	u.Helper()
	u.Env = []string{"TZ=" + zone}
	return u.Run(0, "run", "--once-per", period, "--tick", at, "job", "--", "echo", "ran").Stdout.String() != ""
}

// America changes its clocks on 9 March and 2 November, and Europe on 30 March and 26 October.
func TestHostsInTwoZonesRunOncePerDay(t *testing.T) {
	for _, first := range []string{"2025-03-07", "2025-03-28", "2025-10-24", "2025-10-31"} {
		t.Run(first, func(t *testing.T) {
			u := cmdtest.NewUser(t, "")
			start, _ := time.Parse(time.DateOnly, first)
			for day := range 5 {
				at := start.AddDate(0, 0, day).Format(time.DateOnly) + " 04:00"
				if east, west := fire(u, "Europe/Berlin", "24h", at), fire(u, "America/New_York", "24h", at); east == west {
					t.Errorf("at %s Berlin ran: %t, and New York: %t", at, east, west)
				}
			}
		})
	}
}

func TestHostsInTwoZonesAtOneMomentRunOnce(t *testing.T) {
	const at = "2025-06-04T02:10:00Z"
	for _, period := range []string{"1h", "6h", "24h", "168h"} {
		u := cmdtest.NewUser(t, "")
		if !fire(u, "America/Los_Angeles", period, at) || fire(u, "Asia/Kolkata", period, at) || fire(u, "UTC", period, at) {
			t.Errorf("once per %s, the first host was not the only one to run", period)
		}
	}
}

func TestAnotherZoneTakesOverAWeeklyJob(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	if !fire(u, "America/New_York", "168h", "2025-06-02 04:00") || !fire(u, "Asia/Tokyo", "168h", "2025-06-09 04:00") {
		t.Error("a week was skipped")
	}
	if fire(u, "America/New_York", "168h", "2025-06-09 04:00") {
		t.Error("a week ran twice")
	}
}

// A mark is the start of a local period, as --tick alone can store it.
func TestStoredMarkNeitherRepeatsNorSkipsADay(t *testing.T) {
	for _, zone := range []string{"Pacific/Auckland", "Europe/Berlin", "America/Los_Angeles"} {
		u := cmdtest.NewUser(t, "")
		u.Env = []string{"TZ=" + zone}
		u.Run(0, "run", "--tick", "2025-06-04 00:00", "job", "--", "true")
		if fire(u, zone, "24h", "2025-06-04 23:59") || !fire(u, zone, "24h", "2025-06-05 00:00") {
			t.Errorf("in %s a day ran twice or not at all", zone)
		}
	}
}

func TestCommandThatCannotStartLeavesItsTick(t *testing.T) {
	program, err := os.ReadFile("/bin/true")
	if err != nil {
		t.Fatal(err)
	}
	for fault, c := range map[string]struct {
		content, says string
		code          int
	}{
		"no interpreter":       {"#!/no/such/shell\n", "/no/such/shell", 127},
		"carriage return":      {"#!/bin/sh\r\ntrue\r\n", `/bin/sh\r`, 127},
		"not found by env":     {"#!/usr/bin/env no-such-shell\n", "no-such-shell", 127},
		"folder as a shell":    {"#!/\n", "interpreter", 126},
		"not a program":        {"\x00\x01\x02\n", "format", 126},
		"another architecture": {string(program[:18]) + "\xff\x7f" + string(program[20:]), "format", 126},
		"no loader":            {strings.Replace(string(program), "/ld-", "/no-", 1), "no such file", 127},
	} {
		t.Run(fault, func(t *testing.T) {
			u := cmdtest.NewUser(t, "")
			if err := os.WriteFile(filepath.Join(u.Dir, "job"), []byte(c.content), 0o700); err != nil {
				t.Fatal(err)
			}
			for _, flags := range []string{"--tick 2025-06-04 a", "--min-hold 1h -n b"} {
				run := strings.Fields("run " + flags + " --")
				failed := u.Run(c.code, append(run, "./job")...)
				if ran := u.Run(0, append(run, "echo", "ran")...).Stdout.String(); ran == "" || !strings.Contains(failed.Stderr.String(), c.says) {
					t.Errorf("with %s it said %q, and the next host printed %q", flags, &failed.Stderr, ran)
				}
			}
		})
	}
}

func TestCommandThatBreaksDuringTheWaitLeavesItsTick(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Command("sh", "-c", "echo true >job; chmod +x job").Go().Exits(0)
	holder := hold(u, "a")
	waiter := u.Start("run", "--tick", "2025-06-04", "a", "--", "./job")
	u.Sees(&waiter.Stderr, "waiting")
	u.Command("rm", "job").Go().Exits(0)
	holder.Signal(os.Interrupt)
	waiter.Exits(127)
	u.Sees(&u.Run(0, "run", "--tick", "2025-06-04", "a", "--", "echo", "ran").Stdout, "ran")
}

func TestTrialOfACommandRunsNoneOfIt(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Command("sh", "-c", `printf '#!/usr/bin/env sh\necho ran >>runs\n' >job; chmod +x job`).Go().Exits(0)
	u.Run(0, "run", "--once-per", "1h", "a", "--", "./job")
	if runs := u.Read("runs"); runs != "ran" {
		t.Errorf("the runs were %q", runs)
	}
}
