package backend

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestHostsAndPorts(t *testing.T) {
	for raw, want := range map[string][]string{
		"x://":                          {"localhost:1"},
		"x://:7":                        {"localhost:7"},
		"x://h:":                        {"h:1"},
		"X://a, b:2 ,c,/":               {"a:1", "b:2", "c:1"},
		"x://u:p@[::1],[fe80::1%25e]:2": {"[::1]:1", "[fe80::1%e]:2"},
	} {
		u, err := ParseURL(raw)
		if err != nil || !slices.Equal(u.Addrs("1"), want) {
			t.Errorf("%q gives %v, %v; want %v", raw, u, err, want)
		}
	}
	for _, raw := range []string{
		"x://::1", "x://h:0", "x://h:65536", "x://a b", "x://[::1", "x://h?a=1&A=2", "x://h#f",
		"x://http://h", "x://a/p,b/p", "x://a/p,x://b/p", "x://a/db,",
	} {
		if _, err := ParseURL(raw); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q gives the error %v", raw, err)
		}
	}
}

func TestTrailingSlashEndsNoValue(t *testing.T) {
	u, err := ParseURL("x://h?timeout=5s/&root=/&escaped=a%2F&other_password=p/")
	want := map[string]string{"timeout": "5s", "root": "/", "escaped": "a/", "other_password": "p/"}
	if err != nil || !maps.Equal(u.Params, want) {
		t.Errorf("got %+v, %v", u.Params, err)
	}
}

func TestQuarantineAsTyped(t *testing.T) {
	for written, want := range map[string]time.Duration{
		"30s": 30 * time.Second, " 1M ": time.Minute, "on": DefaultQuarantine, "1s": time.Second, "0ms": -1, "Off": -1, "false": -1, "0": -1,
		"30": 30 * time.Second, "2.5": 2500 * time.Millisecond, "1d": 24 * time.Hour,
	} {
		u, err := ParseURL("x://h?Quarantine=" + written)
		if err != nil || u.Quarantine != want || len(u.Params) > 0 {
			t.Errorf("%q gives %+v, %v; want %v", written, u, err, want)
		}
	}
	for _, written := range []string{"", "1", "2d", "0.05", "-5s", "99ms", "25h", "never"} {
		if _, err := ParseURL("x://h?quarantine=" + written); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q gives the error %v", written, err)
		}
	}
}

func TestUnescapedPasswordIsRefusedUnseen(t *testing.T) {
	for _, odd := range []string{"@", "/", "%", " ", "?", "#", "?x=", "@h/"} {
		for _, tail := range []string{"@host", "@host:1/0?ttl=1s"} {
			for _, head := range []string{"SECRET", "123"} {
				raw := "x://user:" + head + odd + "SECRET" + tail
				_, err := ParseURL(raw)
				if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "escape") || strings.Contains(err.Error(), "SECRET") {
					t.Errorf("%q gives the error %v", raw, err)
				}
			}
		}
	}
}

func TestPasswordFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "a+b")
	if err := os.WriteFile(file, []byte(" p@ss \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	u, err := ParseURL("x://user@h?password_file=" + file)
	if err != nil || u.Password != " p@ss " {
		t.Fatalf("got %v, %v", u, err)
	}
	if shown := fmt.Sprintf("%v %+v %#v", u, *u, *u); strings.Contains(shown, "p@ss") {
		t.Errorf("it prints as %s", shown)
	}
	for _, raw := range []string{"x://u:p@h?password_file=" + file, "x://h?password_file=" + file + "-missing"} {
		if _, err := ParseURL(raw); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q gives the error %v", raw, err)
		}
	}
}

func FuzzPasswordIsKeptAndNeverShown(f *testing.F) {
	for _, seed := range []string{"", "@", "/0", "a b", "%zz", "?a=b", "->x://", "1/", "\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, password string) {
		password += "SECRET"
		if u, err := ParseURL("x://" + url.UserPassword("u", password).String() + "@h"); err != nil || u.Password != password {
			t.Fatalf("escaped, it gives %v", err)
		}
		u, err := ParseURL("x://u:" + password + "@h")
		if err == nil {
			err = errors.Join(u.Allow(), errors.New(u.String()))
		}
		if strings.Contains(err.Error(), "SECRET") {
			t.Fatalf("unescaped, it shows in %q", err)
		}
	})
}

func TestTypoShowsNoPassword(t *testing.T) {
	for _, raw := range []string{
		"x:///a.db => redis://:SECRET@h", "x://a/0 -> redis:/:SECRET@h", "x:///a.db->b.db",
		"x://h?ttl=15s?password=SECRET", "x://h?namespace=x;password=SECRET", "x://h/0&password=SECRET",
	} {
		if _, err := ParseURL(raw); !errors.Is(err, ErrInvalid) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q gives the error %v", raw, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for _, seed := range []string{"h", "a, b:2,[::1]/0?ttl=1s&x=%41", "[fe80::1%25e]:2/p/?NAMESPACE=a/b", "h -> y://g", "h?epoch=x#"} {
		f.Add("p@ss/ %?#:", seed)
	}
	f.Fuzz(func(t *testing.T, password, rest string) {
		if strings.Contains(strings.ToLower(password+rest), "file") {
			return // password_file would read whatever it names
		}
		const secret = "s3cr3t"
		escaped := strings.ReplaceAll(url.QueryEscape(password), "+", "%20")
		for _, written := range []string{escaped, password} {
			u, err := ParseURL("x://user:" + secret + written + secret + "@" + rest)
			shown := fmt.Sprintf("%v %#v %v", u, u, err)
			switch {
			case err != nil && !errors.Is(err, ErrInvalid):
				t.Errorf("the error %v is not ErrInvalid", err)
			case strings.Contains(shown, secret) && !strings.Contains(strings.ToLower(rest), "3"):
				t.Errorf("the password shows in %s", shown)
			case err == nil && written == escaped && u.Password != secret+password+secret:
				t.Errorf("the password %q came out as %q", password, u.Password)
			}
		}
	})
}

func TestErrorsHideAnUnescapedToken(t *testing.T) {
	for _, token := range []string{"SEC/RET", "SEC?RET", "SEC/%RET", "SEC+/RET", "SEC?RET=x"} {
		if _, err := ParseURL("nats://" + token + "@host"); !errors.Is(err, errUnescaped) {
			t.Errorf("%s gives the error %v", token, err)
		}
	}
}
