package mysql

import (
	"testing"

	"github.com/anylock/anylock/backend"
)

func TestPastedTLSIsHonoured(t *testing.T) {
	for text, want := range map[string]string{
		"tcp(db)/shop?tls=true":                                       "true",
		"mysql://db/shop":                                             "",
		"mysql://db/shop?ssl-mode=REQUIRED":                           "skip-verify",
		"mysql://db/shop?ssl-mode=REQUIRED&ssl-ca=/ca.pem":            "true",
		"mysql://db/shop?ssl=true":                                    "true",
		"mysql://db/shop?sslaccept=strict":                            "true",
		"mysql://db/shop?sslaccept=accept_invalid_certs":              "skip-verify",
		"mysql+pymysql://db/shop?ssl_verify_identity=true":            "true",
		"jdbc:mysql://db/shop":                                        "preferred",
		"jdbc:mysql://db/shop?requireSSL=false":                       "preferred",
		"jdbc:mysql://db/shop?requireSSL=true":                        "true",
		"jdbc:mysql://db/shop?useSSL=false":                           "false",
		"jdbc:mysql://db/shop?useSSL=true&verifyServerCertificate=no": "skip-verify",
		"jdbc:mysql://db/shop?sslMode=VERIFY_CA":                      "true",
		"jdbc:mariadb://db/shop?sslMode=verify-full":                  "true",
	} {
		u, err := backend.ParseURL(text)
		if err == nil {
			u, err = translate(u)
		}
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := u.Params["tls"]; got != want {
			t.Errorf("%s: got tls=%s, want %s", text, got, want)
		}
	}
}

func FuzzDSNKeepsItsPassword(f *testing.F) {
	for _, seed := range []string{"", "p@ss/w:rd", "a b", "%41+", "?a=b", "@tcp(x)/y?", "://", "a->b", "'\"", "\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, password string) {
		password = "p" + password
		u, err := backend.ParseURL("app:" + password + "@tcp(db:3306)/shop?parseTime=true")
		if err != nil || u.User != "app" || u.Password != password || u.String() != "mysql://db:3306/shop" {
			t.Errorf("the password %q gives %v, %v", password, u, err)
		}
	})
}
