package kit

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/anylock/anylock/backend"
)

func TestSecretsFollowThePasswordFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	secrets, err := NewSecrets(&backend.URL{Password: "first", PasswordFile: file}, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ content, want string }{{"", "first"}, {"second\r\n", "second"}, {"", "second"}} {
		if err := os.WriteFile(file, []byte(step.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := secrets.Password(); got != step.want {
			t.Errorf("with %q in the file, the password is %q, want %q", step.content, got, step.want)
		}
	}
}
