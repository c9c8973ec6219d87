//go:build slow

package sql_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestPostgresTLS(t *testing.T) {
	testTLS(t, servers.Postgres, "sslmode", "verify-full", "disable")
}

func TestMariaDBTLS(t *testing.T) { testTLS(t, servers.MariaDB, "tls", "true", "false") }

// testTLS takes the driver's own parameter for TLS, and its values for on and off.
func testTLS(t *testing.T, start servers.Start, param, on, off string) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{ClientCerts: true, User: "admin", Password: awkward})
	handOff(t, open(t, d.URL), open(t, withParams(t, d.URL, param, "")))

	for name, params := range map[string][]string{
		"UnknownAuthority": {"ca", "", param, on},
		"NoCertificate":    {"cert", "", "key", ""},
		"NoTLS":            {"ca", "", "cert", "", "key", "", param, off},
	} {
		t.Run(name, func(t *testing.T) {
			refused(t, open(t, withParams(t, d.URL, params...)), "a", anylock.ErrDenied, parse(t, d.URL).Host)
		})
	}

	t.Run("FilesAreReadAtEachDial", func(t *testing.T) {
		ca, params := filepath.Join(t.TempDir(), "ca.pem"), parse(t, d.URL).Query()
		install := func(from string) {
			content, err := os.ReadFile(from)
			must(t, errors.Join(err, os.WriteFile(ca, content, 0o600)))
		}
		install(params.Get("cert")) // which has not signed the server's
		c := open(t, withParams(t, d.URL, "ca", ca))
		refused(t, c, "rotated", anylock.ErrDenied)
		install(params.Get("ca"))
		take(t, c, "rotated")
	})

	t.Run("ServerWithout", func(t *testing.T) {
		plain := testenv.Start(t, start, servers.Options{})
		refused(t, open(t, withParams(t, plain.URL, "ca", d.CAFile, param, "")), "a", anylock.ErrInvalid, "TLS")
	})
}

// With sslmode=prefer, the driver's error also tells of the handshake that it fell back from.
func TestPostgresFailureBehindARefusedHandshakeIsNotFinal(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{TLS: true})
	required := withParams(t, d.URL, "ca", "", "sslmode", "require")
	exec(t, connect(t, required),
		"CREATE ROLE crowded LOGIN CONNECTION LIMIT 0",
		"DO $$ BEGIN EXECUTE format('COPY (SELECT %L) TO %L', 'host all all all trust', current_setting('hba_file')); END $$",
		"ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'",
		"ALTER SYSTEM SET ssl_ciphers = 'ECDHE-ECDSA-AES128-CCM'", // which Go lacks
		"SELECT pg_reload_conf()")
	eventually(t, "the handshake is refused", func() bool { return errors.Is(open(t, required).Ping(t.Context()), anylock.ErrDenied) })

	preferred := withParams(t, withUser(t, required, "crowded", ""), "sslmode", "prefer")
	refused(t, open(t, preferred), "a", anylock.ErrUnavailable, "handshake failure", "too many connections")
}

func TestPgBouncerTLS(t *testing.T) {
	testTLS(t, servers.PgBouncer, "sslmode", "verify-full", "disable")
}
