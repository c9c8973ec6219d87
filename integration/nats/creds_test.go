//go:build slow

package nats_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nkeys"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// identity is an operator, an account or a user.
type identity struct {
	nkeys.KeyPair
	public, jwt string
}

// issue makes an identity. With no issuer, it signs itself.
func issue(t *testing.T, kind nkeys.PrefixByte, issuer *identity, claims string) *identity {
	pair, err := nkeys.CreatePair(kind)
	locktest.Must(t, err)
	id := &identity{KeyPair: pair}
	id.public, err = pair.PublicKey()
	locktest.Must(t, err)
	if issuer == nil {
		issuer = id
	}
	encode := base64.RawURLEncoding.EncodeToString
	body := fmt.Appendf(nil, `{"iss": %q, "sub": %q, "nats": {"type": %q, "version": 2 %s}}`, issuer.public, id.public, kind, claims)
	signed := encode([]byte(`{"typ": "JWT", "alg": "ed25519-nkey"}`)) + "." + encode(body)
	signature, err := issuer.Sign([]byte(signed))
	locktest.Must(t, err)
	id.jwt = signed + "." + encode(signature)
	return id
}

func TestCreds(t *testing.T) {
	const unlimited = `"subs": -1, "data": -1, "payload": -1`
	operator := issue(t, nkeys.PrefixByteOperator, nil, "")
	system := issue(t, nkeys.PrefixByteAccount, operator, "")
	account := issue(t, nkeys.PrefixByteAccount, operator,
		`, "limits": {`+unlimited+`, "conn": -1, "imports": -1, "exports": -1, "disk_storage": -1, "streams": -1}`)
	d := testenv.Start(t, servers.NATS, servers.Options{Fresh: true, Args: []string{
		"operator: " + operator.jwt, "system_account: " + system.public, "resolver: MEMORY",
		fmt.Sprintf("resolver_preload: {%s: %q, %s: %q}", system.public, system.jwt, account.public, account.jwt),
	}})
	with := func(content string) string {
		file := filepath.Join(t.TempDir(), "app.creds")
		locktest.Must(t, os.WriteFile(file, []byte(content), 0o600))
		return d.URL + "?quarantine=off&creds=" + file
	}
	creds := func(account *identity) string {
		user := issue(t, nkeys.PrefixByteUser, account, ", "+unlimited)
		seed, err := user.Seed()
		locktest.Must(t, err)
		return fmt.Sprintf("-----BEGIN NATS USER JWT-----\n%s\n------END NATS USER JWT------\n"+
			"-----BEGIN USER NKEY SEED-----\n%s\n------END USER NKEY SEED------\n", user.jwt, seed)
	}

	locktest.Lock(t, locktest.Open(t, with(creds(account))), "name")
	locktest.Refused(t, with(creds(issue(t, nkeys.PrefixByteAccount, operator, ""))), anylock.ErrDenied)
	locktest.Refused(t, with("s3cret"), anylock.ErrInvalid, "creds")
}
