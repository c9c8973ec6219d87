// Command anylock-lab shows which store to trust, by breaking each one, and measures
// the speed of your own. See anylock-lab --help.
package main

import (
	"os"

	"github.com/anylock/anylock/internal/lab/command"
)

func main() { os.Exit(command.Main()) }
