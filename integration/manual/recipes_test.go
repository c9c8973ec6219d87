//go:build linux && slow

package manual_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// count is how often the terminals have printed text.
func count(text string, terminals ...*terminal) (n int) {
	for _, tm := range terminals {
		n += strings.Count(tm.Stdout.String(), text)
	}
	return n
}

func (r *reader) printedOnce(text string, terminals ...*terminal) {
	r.Helper()
	if n := count(text, terminals...); n != 1 {
		r.Errorf("%q was printed %d times", text, n)
	}
}

// find returns the one group of pattern in text.
func (r *reader) find(pattern, text string) string {
	r.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		r.Fatalf("%s has no %s in\n%s", r.page, pattern, text)
	}
	return match[1]
}

// hasMailer makes a program that runs until TERM.
func (r *reader) hasMailer() {
	r.write("mailer", "#!/bin/sh\necho mailing; exec sleep 600")
}

// takesOver starts a command twice, and stops the first as a service manager would.
func (r *reader) takesOver(command string) {
	r.Helper()
	first := r.shell("exec " + command).shows("mailing")
	second := r.shell("exec " + command)
	r.claims("mailer", 2)
	r.printedOnce("mailing", first, second)
	first.Signal(syscall.SIGTERM)
	first.ends(143)
	second.shows("mailing")
}

func payment(r *reader) {
	r.usesRedis()
	r.Env = append(r.Env, "DATABASE_URL="+testenv.Start(r.T, servers.Postgres, servers.Options{}).URL)
	r.write("schema.sql", r.next("sql"))
	r.shell(`psql -v ON_ERROR_STOP=1 -f schema.sql "$DATABASE_URL"`).ends(0)
	r.build("pay")
	r.printedOnce("charging", r.run())

	r.shell(`psql -c "UPDATE orders SET receipt = NULL; UPDATE anylock_fence SET token = 2 ^ 62" "$DATABASE_URL"`).ends(0)
	late := r.shell("./pay 42").ends(1)
	r.Sees(&late.Stdout, "back in the queue")
	if count("charging", late) > 0 {
		r.Error("a worker with a stale token has charged")
	}
}

func duplicateSubmit(r *reader) {
	r.swap("8080", freePort(r.T))
	r.build("server")
	server := r.shell("./server")
	r.shell("until curl -s 127.0.0.1:" + r.swaps[1] + "; do sleep 0.05; done").ends(0)
	r.run()
	r.Sees(&server.Stdout, "placing")
	r.printedOnce("placing", server)
}

// atNoon picks a time zone in which the day does not end during a test.
func (r *reader) atNoon() {
	r.Env = append(r.Env, fmt.Sprintf("TZ=Etc/GMT%+d", time.Now().UTC().Hour()-12))
}

func nightlyJob(r *reader) {
	r.usesRedis()
	r.atNoon()
	r.swap("/usr/local/bin/anylock", "anylock")
	r.swap("/usr/local/bin/", "./")
	r.write("send-invoices", "#!/bin/sh\necho sent")
	r.shell(strings.Replace(r.next("crontab"), "0 2 * * *", "", 1)).ends(0).shows("sent")
	r.run()
	r.run()
	r.run().shows("sent")

	r.build("statements")
	// These ticks go by UTC.
	if left := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); left < time.Minute {
		time.Sleep(left)
	}
	r.printedOnce("sending", r.run())
	r.write("statements.py", r.next("python"))
	r.run()
}

func leader(r *reader) {
	r.build("leader")
	first := r.start()
	second := r.start()
	r.claims("scheduler", 2)
	r.printedOnce("leads", first, second)
	first.send(syscall.SIGINT)
	first.shows("10.0.0.7:8080 steps down")
	second.shows(r.next("text"))
	r.start()

	r.hasMailer()
	r.takesOver(r.next("sh"))
}

func shards(r *reader) {
	r.build("worker")
	command := r.next("sh")
	has := func(tm *terminal, n int) {
		r.Helper()
		locktest.Eventually(r.T, fmt.Sprint("a member has ", n, " shards"), func() bool { return count("started", tm)-count("stopped", tm) == n })
	}
	first := r.shell(command)
	has(first, 4)
	second := r.shell(command)
	has(first, 2)
	has(second, 2)
	first.send(syscall.SIGINT)
	has(second, 4)
}

func deployPipeline(r *reader) {
	r.write("deploy.sh", "#!/bin/sh\necho deploying $1")
	r.run().shows("deploying")
	r.run()
	token := r.claims("deploy:production", 1)[0].Token
	r.Sees(&r.run().Stdout, "deploying "+token.String())
	r.run()
	r.claims("deploy:production", 0)
}

func schemaMigration(r *reader) {
	r.write("migrate.sh", "#!/bin/sh\necho migrating")
	r.run().shows("migrating")
	r.write("migrations/1_orders.up.sql", r.next("sql"))
	for _, didIt := range []string{"applied: 1", "migrated"} {
		r.build("migrate")
		r.shell("rm -f shop.db").ends(0)
		replicas := []*terminal{r.shell("./migrate"), r.shell("./migrate"), r.shell("./migrate")}
		for _, replica := range replicas {
			replica.ends(0)
		}
		r.printedOnce(didIt, replicas...)
	}
}

// systemd has the units verified, and runs their commands itself.
func systemd(r *reader) {
	r.usesRedis()
	r.atNoon()
	r.swap("/usr/local/bin", r.Dir)
	r.shell(`ln -s "$(command -v anylock)" anylock`).ends(0)
	r.hasMailer()
	r.write("send-invoices", "#!/bin/sh\necho sent")
	r.run()
	units := map[string]string{}
	for _, name := range []string{"mailer.service", "invoices.timer", "invoices.service"} {
		units[name] = r.next("ini")
		r.write(name, units[name])
	}
	const verify = "chmod -x *.service *.timer; systemd-analyze verify --recursive-errors=no ./*.service ./*.timer"
	if complaints := r.shell(verify).ends(0).Stdout.String(); strings.Contains(complaints, r.Dir) {
		r.Error(complaints)
	}

	const command = `ExecStart=(.*)`
	r.takesOver(r.find(command, units["mailer.service"]))
	job := r.find(command, units["invoices.service"])
	r.printedOnce("sent", r.shell(job).ends(0), r.shell(job).ends(0))
}

// kubernetes applies the manifest to an API server. That has no nodes, so the container's command is run here, as its service account.
func kubernetes(r *reader) {
	d := testenv.Start(r.T, servers.Kubernetes, servers.Options{})
	r.Env = append(r.Env, "KUBECONFIG="+d.AdminConfig, "KUBECACHEDIR="+r.Dir)
	r.swap("kubectl", servers.Installed("kubectl"))
	manifest := r.next("yaml")
	r.write("mailer.yaml", manifest)
	r.run()

	account := r.find(`serviceAccountName: (\S+)`, manifest)
	token := r.shell(servers.Installed("kubectl") + " -n shop create token " + account).ends(0).Stdout.String()
	r.write("pod.kubeconfig", string(d.Kubeconfig("token: "+strings.TrimSpace(token))))
	r.URL = r.find(`ANYLOCK_URL, value: "(.*)"`, manifest) + "?kubeconfig=" + filepath.Join(r.Dir, "pod.kubeconfig")
	locktest.Eventually(r.T, "the role is in force", func() bool { return locktest.Open(r.T, r.URL).Ping(r.Context()) == nil })
	r.hasMailer()
	r.takesOver("env ANYLOCK_URL=" + r.URL + " " + strings.ReplaceAll(r.find(`command: \[(.*)\]`, manifest), ",", ""))
	r.run()
}

func TestPythonSharesAFenceWithGo(t *testing.T) {
	r := follow(t, "docs/fencing.md")
	r.skipTo("python")
	r.write("worker.py", r.next("python"))
	db, err := sql.Open("sqlite", filepath.Join(r.Dir, "shop.db"))
	locktest.Must(t, err)
	defer db.Close()
	locktest.Must(t, sqlfence.SQLite.CreateTable(t.Context(), db))
	guarded := func(token anylock.Token, statement string) error {
		return sqlfence.SQLite.Do(t.Context(), db, "orders:42", token, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(t.Context(), statement)
			return err
		})
	}

	locktest.Must(t, guarded(1, "CREATE TABLE orders (id text, receipt text)"))
	r.shell("python3 worker.py").ends(0)
	locktest.WantError(t, guarded(1, "DELETE FROM orders"), fence.ErrStale)
	locktest.Must(t, guarded(1<<62, "DELETE FROM orders"))
	r.Sees(&r.shell("python3 worker.py").ends(1).Stdout, "a later holder")
}

func TestServeFromAShell(t *testing.T) {
	r := follow(t, "docs/serve.md")
	r.usesRedis()
	r.Sees(&r.start().Stdout, "serving on")
	r.Sees(&r.run().Stdout, `"handle":"al1`)
	r.claims("report", 0)
}
