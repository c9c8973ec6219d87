//go:build linux && slow

package manual_test

import (
	"database/sql"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const module = "github.com/anylock/anylock"

// walks says how to follow each page.
var walks = map[string]func(*reader){
	"README.md":                        readme,
	"docs/tutorial.md":                 tutorial,
	"docs/on-call.md":                  stuckLock,
	"docs/recipes/payment.md":          payment,
	"docs/recipes/duplicate-submit.md": duplicateSubmit,
	"docs/recipes/nightly-job.md":      nightlyJob,
	"docs/recipes/leader.md":           leader,
	"docs/recipes/shards.md":           shards,
	"docs/recipes/deploy-pipeline.md":  deployPipeline,
	"docs/recipes/schema-migration.md": schemaMigration,
	"docs/recipes/systemd.md":          systemd,
	"docs/recipes/kubernetes.md":       kubernetes,
}

func TestEveryBlockIsRun(t *testing.T) {
	for _, file := range pages(t) {
		page, _ := filepath.Rel(root, file)
		if walks[page] == nil && (strings.Contains(page, "recipes/") || strings.Contains(string(read(t, file)), "\npackage main\n")) {
			t.Errorf("no test follows %s", page)
		}
	}
	for page, walk := range walks {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			r := follow(t, page)
			if walk(r); len(r.blocks) > 0 {
				t.Errorf("these blocks were not run: %.80q", r.blocks)
			}
		})
	}
}

// installsFromCheckout has go install take the checkout. scripts/check-install covers a published module.
func (r *reader) installsFromCheckout() {
	r.Env = append(r.Env, "GOBIN="+filepath.Join(r.Dir, "bin"))
	r.swap("go install "+module+"/cmd/anylock@latest", "go install -C "+checkout(r.T, "")+" "+module+"/cmd/anylock")
}

// usesRedis puts a server in place of the page's own.
func (r *reader) usesRedis() {
	r.URL = testenv.Start(r.T, servers.Redis, servers.Options{}).URL
	r.swap("redis://localhost:6379", r.URL)
}

// claims waits until name has so many, and returns them.
func (r *reader) claims(name string, count int) (found []anylock.Entry) {
	r.Helper()
	client := locktest.Open(r.T, r.URL)
	locktest.Eventually(r.T, "the claims have arrived", func() bool {
		found = locktest.Inspect(r.T, client, name)
		return len(found) == count
	})
	return found
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	locktest.Must(t, err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

func readme(r *reader) {
	r.usesRedis()
	r.installsFromCheckout()
	r.swap("go run ./cmd", "go run -C "+checkout(r.T, "")+" ./cmd")
	r.swap("make test", "make -C "+checkout(r.T, "")+" --dry-run test") // it is what runs this
	if printed := r.run().Stdout.String(); !regexp.MustCompile(`^\d{16}\n`).MatchString(printed) {
		r.Errorf("no token is printed: %s", printed)
	}

	r.build("program")
	r.shell("./program").ends(0).shows("holding orders:42 with token 1798870644056407")

	r.write("backup.sh", "#!/bin/sh\nanylock list")
	r.Sees(&r.run().Stdout, "backup  held")
}

func tutorial(r *reader) {
	r.installsFromCheckout()
	r.swap("sqlite:///tmp/anylock-tutorial.db", r.URL)
	r.run()
	r.run()
	r.run()

	r.start()
	_, pid, _ := strings.Cut(r.claims("report", 1)[0].Owner, ":")
	second := r.start()
	r.run()
	r.swap("kill -9 4242", "kill -9 "+pid)
	r.run()
	second.ends(0).shows(r.next("text"))

	r.write("main.go", r.next("go"))
	// Tidying would ask the network for the latest of everything, so the checkout's own versions stand in.
	r.swap("go mod tidy", fmt.Sprintf("cp %s/go.{mod,sum} . && go mod edit -module book -require %s@v0.0.0 -replace %[2]s=%[1]s", checkout(r.T, ""), module))
	r.run()
	alice := r.start()
	alice.send(syscall.SIGSTOP)
	bob := r.start()
	bob.pressEnter()
	bob.ends(0).shows(r.next("text"))
	alice.send(syscall.SIGCONT)
	alice.pressEnter()
	alice.ends(1).shows(r.next("text"))

	r.swap("6390", freePort(r.T))
	r.start()
	r.run()
	r.run()
	r.shell("echo | ./book carol").ends(0).shows("booked for carol")
}

func stuckLock(r *reader) {
	holder := r.Start("run", "report", "sleep", "600")
	r.swap("1798870644056407", r.claims("report", 1)[0].Token.String())
	waiter := r.Start("run", "report", "true")
	r.claims("report", 2)
	r.run()
	r.run()
	holder.Exits(75)
	waiter.Exits(0)
	pausedInAGuard(r)
}

// pausedInAGuard ends the session that the page's query finds, and no other that is idle.
func pausedInAGuard(r *reader) {
	ctx := r.Context()
	db, err := sql.Open("pgx", testenv.Start(r.T, servers.Postgres, servers.Options{}).URL)
	locktest.Must(r.T, err)
	defer db.Close()
	locktest.Must(r.T, sqlfence.Postgres.CreateTable(ctx, db))
	guarded := func(resource string) *sql.Tx {
		tx, err := db.BeginTx(ctx, nil)
		locktest.Must(r.T, err)
		locktest.Must(r.T, sqlfence.Postgres.Check(ctx, tx, resource, 1))
		return tx
	}
	bystander := guarded("another")
	guarded("report")
	successor := make(chan error, 1)
	go func() { successor <- sqlfence.Postgres.Do(ctx, db, "report", 2, func(*sql.Tx) error { return nil }) }()

	end := "SELECT count(pg_terminate_backend(pid)) FROM (" + strings.TrimSuffix(r.next("sql"), ";\n") + ") AS found"
	locktest.Eventually(r.T, "the query finds a session", func() bool {
		var ended int
		locktest.Must(r.T, db.QueryRowContext(ctx, end).Scan(&ended))
		return ended > 0
	})
	locktest.Must(r.T, <-successor)
	locktest.Must(r.T, bystander.Commit())
}
