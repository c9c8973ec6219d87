package supervise

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// members lists the processes of a group, as far as /proc shows them.
func members(group int) []member {
	files, _ := os.ReadDir("/proc")
	var found []member
	for _, file := range files {
		pid, err := strconv.Atoi(file.Name())
		if err != nil {
			continue
		}
		if its, err := unix.Getpgid(pid); err != nil || its != group {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + file.Name() + "/stat") // empty once it is gone
		if m, ok := parseStat(pid, string(stat)); ok {
			found = append(found, m)
		}
	}
	return found
}

// parseStat reads "PID (NAME) STATE ...", where the name may have any bytes.
func parseStat(pid int, stat string) (member, bool) {
	_, rest, _ := strings.Cut(stat, "(")
	end := strings.LastIndex(rest, ") ")
	if end < 0 {
		return member{}, false
	}
	state, _, _ := strings.Cut(rest[end+len(") "):], " ")
	return member{Process: Process{PID: pid, Name: rest[:end]}, busy: state == "R" || state == "D", dead: state == "Z"}, true
}
