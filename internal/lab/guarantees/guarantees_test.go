package guarantees

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
)

var update = flag.Bool("update", false, "rewrite the tables in the manual")

const (
	root   = "../../../"
	manual = root + "docs/guarantees.md"
)

func declared(t *testing.T, url string) backend.Info {
	t.Helper()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("KUBECONFIG", "testdata/kubeconfig")
	u, err := backend.ParseURL(url)
	if err != nil {
		t.Fatal(err)
	}
	b, err := backend.Open(u)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	return b.Info()
}

func TestLossesAreDeclared(t *testing.T) {
	causes := map[Event]backend.Caveat{
		Restart: backend.NeedsPersistence, Failover: backend.LossyFailover, ClockJump: backend.ServerClock,
	}
	type cell struct {
		scheme string
		event  Event
	}
	shown := map[cell]bool{}
	for _, d := range Deployments {
		caveats := declared(t, d.URL).Caveats
		family := regexp.MustCompile(`^\w+`).FindString(d.URL)
		for event, caveat := range causes {
			outcome := d.Cells[event].Outcome
			loses, declares := outcome == TwoHolders || outcome == TokensFall, slices.Contains(caveats, caveat)
			if loses && !declares {
				t.Errorf("%s: %s gives %s, but the backend does not declare %s", d.Name, event, outcome, caveat)
			}
			if declares {
				shown[cell{family, event}] = shown[cell{family, event}] || loses
			}
		}
	}
	for c, ok := range shown {
		if !ok {
			t.Errorf("%s declares %s, but no row shows what that costs", c.scheme, causes[c.event])
		}
	}
}

func TestEveryCellHasItsTest(t *testing.T) {
	contains := func(folder, text string) bool {
		files, _ := filepath.Glob(root + folder + "/*.go")
		return slices.ContainsFunc(files, func(file string) bool {
			source, err := os.ReadFile(file)
			return err == nil && strings.Contains(string(source), text)
		})
	}
	for _, d := range Deployments {
		for _, event := range Events {
			c := d.Cells[event]
			if c.Outcome == Impossible || event == ClockJump {
				continue
			}
			parts := strings.Fields(c.Test)
			if len(parts) < 2 || !contains(parts[0], "func "+parts[1]+"(") ||
				len(parts) > 2 && !contains("conformance", `name: "`+parts[2]+`"`) {
				t.Errorf("%s, %s: there is no test %q", d.Name, event, c.Test)
			}
		}
	}
}

func TestManualHasTheTables(t *testing.T) {
	source, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	got, want := string(source), string(source)
	for _, table := range []string{eventTable(), limitTable(t)} {
		corner, _, _ := strings.Cut(table, " | ")
		old := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(corner) + ` .*\n(\|.*\n)*`).FindString(want)
		if old == "" {
			t.Fatalf("%s has no table that starts with %q", manual, corner)
		}
		want = strings.Replace(want, old, table, 1)
	}
	for _, caveat := range regexp.MustCompile("`[a-z-]+`").FindAllString(limitTable(t), -1) {
		if !strings.Contains(got, "\n| "+caveat+" | ") {
			t.Errorf("%s does not explain %s", manual, caveat)
		}
	}
	if *update {
		if err := os.WriteFile(manual, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if got != want {
		t.Errorf("%s is out of date; run go test ./internal/lab/guarantees -update", manual)
	}
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func header(cells ...string) string {
	return row(cells...) + "|" + strings.Repeat("---|", len(cells)) + "\n"
}

func eventTable() string {
	titles := []string{"Deployment"}
	for _, event := range Events {
		titles = append(titles, string(event))
	}
	table := strings.Replace(header(titles...), string(ClockJump), string(ClockJump)+" (reasoned)", 1)
	for _, d := range Deployments {
		cells := []string{d.Name}
		for _, event := range Events {
			text := string(d.Cells[event].Outcome)
			if strings.HasPrefix(text, string(TwoHolders)) {
				text = "**" + text + "**"
			}
			cells = append(cells, text)
		}
		table += row(cells...)
	}
	return table
}

func limitTable(t *testing.T) string {
	table := header("Store", "Slack", "Grace", "Caveats")
	for _, store := range [][2]string{
		{"[Redis](stores/redis.md)", "redis://localhost"},
		{"[Redlock](stores/redlock.md)", "redlock://localhost:1,localhost:2,localhost:3"},
		{"[etcd](stores/etcd.md)", "etcd://localhost"},
		{"[ZooKeeper](stores/zookeeper.md)", "zk://localhost"},
		{"[PostgreSQL](stores/postgres.md)", "postgres://localhost/db"},
		{"[MySQL, MariaDB](stores/mysql.md)", "mysql://localhost/db"},
		{"[SQLite](stores/sqlite.md)", "sqlite:///locks.db"},
		{"[Kubernetes](stores/kubernetes.md)", "kubernetes://locks"},
		{"[NATS](stores/nats.md)", "nats://localhost"},
		{"[S3](stores/s3.md)", "s3://key:secret@locks?endpoint=http://localhost"},
		{"Memory", "memory://"},
	} {
		info := declared(t, store[1])
		var caveats []string
		for _, c := range info.Caveats {
			caveats = append(caveats, "`"+string(c)+"`")
		}
		seconds := func(s float64) string { return fmt.Sprintf("%g s", s) }
		table += row(store[0], seconds(info.Slack.Seconds()), seconds(info.Grace.Seconds()), strings.Join(caveats, ", "))
	}
	return table
}
