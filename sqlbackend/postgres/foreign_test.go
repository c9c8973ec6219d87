package postgres

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/backend"
)

func configOf(text string) (*pgx.ConnConfig, error) {
	u, err := backend.ParseURL(text)
	if err != nil {
		return nil, err
	}
	if u.Params, _, err = translate(u.Params); err != nil {
		return nil, err
	}
	return parse(u)
}

func TestPastedTLSIsHonoured(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	t.Setenv("HOME", t.TempDir())
	for text, want := range map[string]string{
		"host=db":                                        "optional",
		"host=db sslmode=verify-full":                    "verified",
		"postgres://db?ssl=true":                         "encrypted",
		"postgres://db?sslmode=no-verify":                "encrypted",
		"postgres://db?sslaccept=strict":                 "verified",
		"postgresql+asyncpg://db?ssl=verify-full":        "verified",
		"jdbc:postgresql://db/?ssl=true":                 "verified",
		"jdbc:postgresql://db/?ssl":                      "verified",
		"jdbc:postgresql://db/?ssl=true&sslmode=require": "encrypted",
	} {
		cfg, err := configOf(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		got := "verified"
		if cfg.TLSConfig == nil || len(cfg.Fallbacks) > 0 {
			got = "optional"
		} else if cfg.TLSConfig.InsecureSkipVerify {
			got = "encrypted"
		}
		if got != want {
			t.Errorf("%s: TLS is %s, want %s", text, got, want)
		}
	}
}

func TestPlusIsASpaceWhereItsWriterSaysSo(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://db?password=a+b":            "a+b",
		"host=db password=a+b":                  "a+b",
		"postgresql+psycopg2://u:a+b@db":        "a+b",
		"postgresql+psycopg2://db?password=a+b": "a b",
		"jdbc:postgresql://db/?password=a+b":    "a b",
	} {
		if cfg, err := configOf(text); err != nil || cfg.Password != want {
			t.Errorf("%s: the password is not %q: %v", text, want, err)
		}
	}
}

func FuzzKeywordsMeanWhatTheyDoToPgx(f *testing.F) {
	for _, seed := range []string{"a", "''", `'a b\'c'`, `a\ b`, `a'b`, " a", "%41+&#@/", "'a'user=b", "a\vuser = b", `'\\'`, "a;b", "\xff", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		text := "host=db user=app dbname=shop password=" + written + " application_name=x"
		got, err := configOf(text)
		if err != nil {
			if _, pgxErr := pgx.ParseConfig(text); pgxErr == nil && !strings.Contains(written, "=") {
				t.Errorf("pgx takes %q, and anylock says %v", text, err)
			}
			return
		}
		want, err := pgx.ParseConfig(text)
		if err != nil {
			t.Fatalf("anylock takes %q, and pgx says %v", text, err)
		}
		if got.Password != want.Password || got.User != want.User || storeName(got) != storeName(want) {
			t.Errorf("%q gives the password %q, and pgx %q", text, got.Password, want.Password)
		}
	})
}
