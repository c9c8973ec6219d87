package module

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// A program pays only for the drivers of the adapters that it imports. go mod
// tidy follows the tests of those packages too, so this guards where tests live.
func TestOneAdapterBringsOneDriver(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	drivers := map[string]string{
		"redisbackend":        `redis`,
		"etcdbackend":         `etcd`,
		"kubebackend":         `k8s\.io`,
		"natsbackend":         `nats`,
		"s3backend":           `aws`,
		"zkbackend":           `zookeeper`,
		"sqlbackend/postgres": `pgx`,
		"sqlbackend/mysql":    `go-sql-driver`,
		"sqlbackend/sqlite":   `sqlite`,
	}
	for adapter := range drivers {
		t.Run(adapter, func(t *testing.T) {
			const module = "github.com/anylock/anylock"
			dir := t.TempDir()
			for name, content := range map[string]string{
				"go.mod":  "module app\ngo 1.26.0\nrequire " + module + " v0.0.0\nreplace " + module + " => " + root + "\n",
				"main.go": "package main\nimport (\n_ \"" + module + "\"\n_ \"" + module + "/" + adapter + "\"\n)\nfunc main() {}\n",
			} {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "mod", "tidy").CombinedOutput(); err != nil {
				t.Fatalf("go mod tidy: %v\n%s", err, out)
			}
			sums, err := os.ReadFile(filepath.Join(dir, "go.sum"))
			if err != nil {
				t.Fatal(err)
			}
			for other, driver := range drivers {
				if has := regexp.MustCompile(driver).Match(sums); has != (other == adapter) {
					t.Errorf("go.sum has a line with %q: %v", driver, has)
				}
			}
			if line := regexp.MustCompile(`(?m)^\S*(docker|moby|testcontainers)\S*`).Find(sums); line != nil {
				t.Errorf("go.sum has %s", line)
			}
		})
	}
}
