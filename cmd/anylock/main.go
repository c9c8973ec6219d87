// Command anylock runs a command under a distributed lock, and shows and frees
// locks. See anylock --help.
package main

import (
	"os"

	"github.com/anylock/anylock/internal/cli"
)

func main() { os.Exit(cli.Main()) }
