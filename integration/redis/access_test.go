package redis_test

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const awkward = "p@ss/w%rd ?#&+:"

// wantDenied fails unless a Lock is denied, with the host named and no password shown.
func wantDenied(t *testing.T, storeURL string) {
	t.Helper()
	u, err := backend.ParseURL(storeURL)
	check(t, err)
	err = (<-lockBehind(t, open(t, storeURL), "denied", long)).err
	wantErr(t, err, anylock.ErrDenied, u.Hosts[0])
	if u.Password != "" && strings.Contains(err.Error(), u.Password) {
		t.Fatalf("the error shows the password: %v", err)
	}
}

// without takes parameters out of a URL.
func without(storeURL, params string) string {
	return regexp.MustCompile(`\b(`+params+`)=[^&]*`).ReplaceAllString(storeURL, "")
}

func TestClientCertificatesAndPasswords(t *testing.T) {
	for name, start := range deployments {
		t.Run(name, func(t *testing.T) {
			d := testenv.Start(t, start, servers.Options{ClientCerts: true, User: "app", Password: awkward, Volatile: true})
			handOff(t, open(t, d.URL))
			handOff(t, open(t, with(without(d.URL, "ca"), "skip_verify=true")))
			wantDenied(t, as(d.URL, "app", "not-"+awkward))
			wantDenied(t, as(d.URL, "", ""))
			wantDenied(t, without(d.URL, "ca"))
			wantDenied(t, without(d.URL, "cert|key"))
		})
	}
}

func TestDefaultUserOverTLS(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{TLS: true, Password: awkward, Volatile: true})
	handOff(t, open(t, strings.Replace(d.URL, "rediss", "valkeys", 1)))
	wantDenied(t, as(d.URL, "", "not-"+awkward))
}

func TestSentinelsHaveTheirOwnCredentials(t *testing.T) {
	d := testenv.Start(t, servers.Sentinel, servers.Options{Password: awkward, Volatile: true})
	sentinels := drivers(t, d.Sentinels)
	everywhere(t, sentinels, "acl", "setuser", "asker", "on", ">a&b", "+ping",
		"+sentinel|get-master-addr-by-name", "+sentinel|sentinels")
	everywhere(t, sentinels, "acl", "setuser", "default", "resetpass", ">unknown")
	handOff(t, open(t, with(d.URL, "sentinel_username=asker&sentinel_password=a%26b")))
	wantDenied(t, d.URL)
}

// documentedRules returns the rules of the ACL SETUSER command in a page of the manual.
func documentedRules(t *testing.T, page string) (rules []any) {
	text, err := os.ReadFile("../../docs/stores/" + page)
	check(t, err)
	_, command, _ := strings.Cut(string(text), "ACL SETUSER locker on >PASSWORD")
	command, _, _ = strings.Cut(command, "```")
	for rule := range strings.FieldsSeq(command) {
		rules = append(rules, rule)
	}
	return rules
}

func TestLeastPrivileges(t *testing.T) {
	for _, tc := range []struct {
		name, page, params string
		start              servers.Start
		extra              []any
	}{
		{"Redis", "redis.md", "", servers.Redis, nil},
		{"Sentinel", "redis.md", "replicas=1", servers.Sentinel, []any{"+wait"}},
		{"Cluster", "redis.md", "", servers.Cluster, []any{"+cluster|slots", "+asking"}},
		{"Redlock", "redlock.md", "", servers.Redlock, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			d := testenv.Start(t, tc.start, servers.Options{Volatile: true})
			nodes, locker := drivers(t, d.Nodes), with(as(d.URL, "locker", "secret"), tc.params)
			setUser := []any{"acl", "setuser", "locker", "on", ">secret"}
			everywhere(t, nodes, slices.Concat(setUser, documentedRules(t, tc.page), tc.extra)...)
			handOff(t, open(t, locker))
			for _, node := range nodes {
				for _, refusal := range node.ACLLog(t.Context(), 10).Val() {
					t.Errorf("the user was refused the %s %s", refusal.Reason, refusal.Object)
				}
			}

			wantDenied(t, with(locker, "namespace=other"))
			for _, command := range []string{"set", "evalsha"} {
				everywhere(t, nodes, "acl", "setuser", "locker", "-"+command)
				wantDenied(t, locker)
			}
			left, err := traces(t, d)(t.Context(), "*")
			check(t, err)
			if keys := strings.Join(left, " "); strings.Contains(keys, "denied") {
				t.Errorf("a denied Lock left some of %s", keys)
			}
		})
	}
}

func TestForbiddenNameSparesItsBatch(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	everywhere(t, drivers(t, d.Nodes), "acl", "setuser", "locker", "on", ">secret", "~anylock:~*", "~anylock:*[02468]", "+@all")
	c := open(t, as(d.URL, "locker", "secret"))
	var grants []<-chan grant
	for i := range 200 {
		grants = append(grants, lockBehind(t, c, strconv.Itoa(i)))
	}
	for i, done := range grants {
		if i%2 == 0 {
			await(t, done)
		} else {
			wantErr(t, (<-done).err, anylock.ErrDenied)
		}
	}
}
