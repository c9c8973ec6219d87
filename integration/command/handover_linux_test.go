package command

import (
	"encoding/json"
	"strings"
	"syscall"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

func pipeline(u *cmdtest.User) {
	var got struct{ Name, Handle, Token string }
	out := u.Run(0, "acquire", "--ttl", "50", "--owner", "step1", "--json", "deploy").Stdout.String()
	if err := json.Unmarshal([]byte(out), &got); err != nil || got.Name != "deploy" {
		u.Fatalf("acquire printed %q: %v", out, err)
	}
	watch := u.Start("watch", "deploy")
	u.Sees(&watch.Stdout, "deploy is held by step1 (exclusive, token "+got.Token+")")
	u.Run(9, "acquire", "-n", "-E", "9", "deploy")
	u.Run(0, "renew", got.Handle)
	u.Run(127, "run", "--resume", got.Handle, "no-such-command")
	u.Run(64, "run", "--resume", got.Handle, "other", "--", "true")
	u.Run(3, "run", "--resume", got.Handle, "sh", "-c", `[ $ANYLOCK_NAME:$ANYLOCK_TOKEN = deploy:`+got.Token+` ] && exit 3`)
	u.Sees(&watch.Stdout, "deploy is free")
	watch.Signal(syscall.SIGTERM)
	watch.Exits(-1)

	next := strings.TrimSpace(u.Run(0, "acquire", "-n", "--ttl", "50", "deploy").Stdout.String())
	u.Run(75, "renew", got.Handle)
	u.Run(75, "unlock", got.Handle)
	u.Run(64, "unlock", next[:len(next)-3])
	u.Run(1, "run", "-n", "deploy", "true")
	u.Run(0, "unlock", next)
	u.Run(0, "run", "-n", "deploy", "true")
}
