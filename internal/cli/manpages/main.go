// Manpages writes a man page for each command of anylock, from its help, into the folder that it is given.
package main

import (
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/anylock/anylock/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manpages FOLDER")
	}
	folder := os.Args[1]
	if err := os.MkdirAll(folder, 0o755); err != nil {
		log.Fatal(err)
	}
	root := cli.Root()
	root.DisableAutoGenTag = true
	for _, cmd := range append(root.Commands(), root) {
		cmd.LocalFlags().VisitAll(showArgument)
	}
	if err := doc.GenManTree(root, &doc.GenManHeader{Source: "anylock", Manual: "User Commands"}, folder); err != nil {
		log.Fatal(err)
	}
}

// showArgument has a page say --wait=DURATION, where it would show the flag's default.
func showArgument(flag *pflag.Flag) {
	if takesOne := flag.NoOptDefVal == ""; takesOne {
		argument, _ := pflag.UnquoteUsage(flag)
		flag.DefValue = strings.ToUpper(argument)
	}
}
