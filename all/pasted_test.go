package all_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
)

// storeOf returns the name of the store that text opens. None of the adapters used here connects to open one.
func storeOf(text string) (string, error) {
	u, err := backend.ParseURL(text)
	if err != nil {
		return "", err
	}
	b, err := backend.Open(u)
	if err != nil {
		return "", err
	}
	return b.Info().Store, b.Close()
}

func TestPastedStringsNameTheirStore(t *testing.T) {
	for _, name := range []string{"PGHOST", "PGPORT", "PGDATABASE", "PGSERVICE"} {
		t.Setenv(name, "")
	}
	for want, texts := range map[string][]string{
		"postgres://db:5432/shop": {
			"host=db port=5432 user=app dbname=shop",
			" host = db\tdbname='shop' password='a b\\'c;d=e' keepalives=1 TimeZone=UTC ttl=30\r\n",
			`DATABASE_URL="host=db dbname=shop"`,
			"dsn=host=db dbname=shop",
			"postgresql+psycopg2://app@db/shop?keepalives=1",
			"PostgreSQL+asyncpg://app:pw@db/shop?ssl=require",
			"pgx5://db/shop?x-migrations-table=m&gssencmode=disable",
			"jdbc:postgresql://db:5432/shop",
			"spring.datasource.url=jdbc:postgresql://db/shop?user=app&password=p@/:#ss&targetServerType=primary",
		},
		"postgres://localhost:5432/shop":       {"jdbc:postgresql:shop"},
		"postgres://a:1,b:2/shop":              {"host=a,b port=1,2 dbname=shop", "jdbc:postgresql://a:1,b:2/shop"},
		"postgres:///run/pg:5432/shop":         {"host=/run/pg dbname=shop", "postgresql+psycopg://app@/shop?host=/run/pg"},
		`postgres://db:5432/s?search_path="A"`: {"postgres://db/s?schema=A"},
		"postgres://db:5432/shop?search_path=locks": {
			"postgres://app@db/shop?schema=locks&pgbouncer=true&connection_limit=1",
			"postgres://app@db/shop?schema=locks&search_path=locks",
			"jdbc:postgresql://db/shop?currentSchema=locks",
		},
		"mysql://db:3306/shop": {
			"app:pw@tcp(db:3306)/shop?parseTime=true&loc=Europe%2FParis",
			"app:p@/ss?(w)://@tcp(db)/shop?ttl=30",
			"tcp(db)/shop",
			"mysql://app:pw@tcp(db:3306)/shop?x-no-lock=true",
			"mysql+pymysql://app:pw@db/shop?charset=utf8mb4",
			"mysql2://app@db/shop?pool=5",
			"jdbc:mysql://db:3306/shop?user=app&password=pw&useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC",
			"jdbc:mariadb://db/shop?password=100%",
		},
		"mysql://127.0.0.1:3306/shop": {"app:pw@/shop"},
		"mysql://[::1]:3307/shop":     {"app@tcp([::1]:3307)/shop"},
		"mysql:///run/my.sock/shop": {
			"app:pw@unix(/run/my.sock)/shop",
			"mysql://app:pw@unix(/run/my.sock)/shop?parseTime=true",
			"mysql+mysqldb://app@/shop?unix_socket=/run/my.sock",
		},
		"redis://cache:6379/0": {
			`"redis://cache:6379"`,
			"\uFEFFREDIS_URL=' redis://cache ' # the cache\r\n",
			"export REDIS=redis://cache # the cache",
			"url: redis://cache",
			"redis://cache?password=pw&decode_responses=True",
			"rediss://cache?ssl_cert_reqs=CERT_REQUIRED",
			"cache:6379,password=p@/w=,abortConnect=False",
		},
		"redis://cache:6380/2":            {"cache,ssl=True,defaultDatabase=2"},
		"redis:///run/redis/redis.sock/0": {"unix:///run/redis/redis.sock", "redis+unix://:pw@/run/redis/redis.sock"},
		"redis:///run/redis/redis.sock/3": {"unix:///run/redis/redis.sock?db=3", "redis+socket:///run/redis/redis.sock?virtual_host=3"},
		"sqlite:///data/locks.db": {
			"jdbc:sqlite:/data/locks.db", "jdbc:sqlite:file:///data/locks.db", "sqlite:/data/locks.db",
			"sqlite3:///data/locks.db", "sqlite+aiosqlite:////data/locks.db",
		},
	} {
		for _, text := range texts {
			if got, err := storeOf(text); got != want || err != nil {
				t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
			}
		}
	}
}

func TestRefusalsSayWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"http://minio:9000":                                    "s3://BUCKET?endpoint=",
		"tls://nats1:4222":                                     "natss://",
		"http://etcd1:2379":                                    "etcd://",
		"https://root:SECRET@etcd1:2379":                       "etcds://",
		"tcp://db:5432":                                        "postgres://",
		"cache:6379":                                           "redis://",
		"zk1:2181,zk2:2181/app":                                "zk://",
		"app:SECRET@db:3306/shop":                              "mysql://",
		"sentinel://:SECRET@a:26379":                           "redis+sentinel://",
		"a:6379,b:6379,password=SECRET":                        "redis+cluster://",
		"a,serviceName=m,password=SECRET":                      "master_name",
		"Host=db;Database=shop;Password=SECRET":                "postgres://",
		"Server=db; User Id=app; Pwd=SECRET":                   "mysql://",
		"pgsql:host=db;dbname=shop;password=SECRET":            "postgres://",
		"Data Source=locks.db":                                 "sqlite:///",
		"/var/lib/locks.db":                                    "sqlite:///",
		"file:./dev.db":                                        "sqlite:///",
		"jdbc:sqlite:locks.db":                                 "absolute",
		"sqlite+pysqlite:///locks.db":                          "absolute",
		"jdbc:sqlite::memory:":                                 "memory://",
		"jdbc:sqlserver://db;password=SECRET":                  "jdbc:postgresql://",
		"jdbc:mysql:loadbalance://a,b/shop":                    "jdbc:mysql://",
		"jdbc:mysql://app:12?SECRET@db/shop":                   "%40",
		"/run/redis.sock":                                      "unix:///",
		"unix://redis.sock":                                    "absolute path",
		"unix:///run/mysqld/mysqld.sock":                       "socket=",
		"unix:///run/postgresql/.s.PGSQL.5432":                 "host=",
		"unix:///run/redis.sock?ssl=true":                      "no TLS",
		"${REDIS_URL}":                                         "not expanded",
		`"redis://:SECRET@cache`:                               "without the quotes",
		"URL=postgres://db/shop\nKEY=SECRET":                   "several settings",
		"URL=postgres://db/shop key=SECRET":                    "several settings",
		"host=db password=my SECRET":                           "password='a b'",
		"host=db password='SECRET":                             "password='a b'",
		"host=db password=my SECRET=x":                         "after the password",
		"jdbc:postgresql://db/shop?password=a&SECRET":          "after the password",
		"jdbc:mysql://db/shop?password=a&ca&SECRET":            "after the password",
		"host=a dbname=b->host=c":                              "OLD -> NEW",
		"host=db sslmod=require":                               `"sslmod"`,
		"hostaddr=192.0.2.1 password=SECRET":                   "write host",
		"host=db gssencmode=require":                           "sslmode=verify-full",
		"host=db sslcrl=/crl.pem":                              `"sslcrl"`,
		"postgresql+ssl://db/shop":                             "unknown scheme",
		"postgres://db/shop?schema=a&search_path=b":            "keep one",
		"postgres://db/s?schema=a&options=-csearch_path%3Db":   "keep one",
		"postgres://db/shop?sslcert=/ca.pem":                   "write ca",
		"postgres://db/shop?sslidentity=a&sslpassword=SECRET":  "cert and key",
		"jdbc:postgresql://db/s?targetServerType=secondary":    "primary",
		"app:SECRET@tcp(db)/shop?strict=true":                  `"strict"`,
		"app:SECRET@tcp(db)/":                                  "needs a database",
		"mysql://db/shop?useSSL=false&sslMode=REQUIRED":        "both on and off",
		"mysql://db/shop?tls=false&ssl-mode=REQUIRED":          "keep one",
		`mysql://db/shop?ssl={"key":"SECRET"}`:                 "tls=true",
		"mysql://app:SECRET@db/shop?password=other":            "twice",
		"export URL=sqlite:///data/locks.db;":                  "shell",
		`URL=zk://h/locks \`:                                   "shell",
		"URL=jdbc:sqlite:/data/locks.db FOO=1":                 "several settings",
		"DB_DSN=app:pw@tcp(db:3306)/shop DB_PASSWORD=SECRET":   "several settings",
		"jdbc:mysql://address=(host=db)(password=SECRET)/shop": "host:port",
		"redis://cache:6379,password=SECRET":                   "host:port",
		"host=db dbname= password=SECRET":                      "runs on",
		"host=db,user=app,password=SECRET":                     "runs on",
		"mysql2://app@db/shop?socket=/tmp/mysql.sock":          "keep one",
		"- REDIS_URL=http://cache":                             "etcd://",
		"rediss://cache?ssl=false":                             "both on and off",
	} {
		_, err := storeOf(text)
		said := fmt.Sprint(err)
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(said, want) {
			t.Errorf("%q: got %v, want ErrInvalid with %q", text, err, want)
		}
		if strings.Contains(strings.ToUpper(said), "SECRET") || strings.Contains(said, "\n") {
			t.Errorf("%q: the error shows the password, or has several lines: %v", text, err)
		}
	}
}

// A password that was pasted with no escaping may be refused or misread, but is not shown.
func FuzzPastedPasswordIsNotShown(f *testing.F) {
	for _, seed := range []string{"", " ", "'", `"`, "@", "/", "?", "&", ";", ",", "=", "%", "#", `\`, " a=", "&a=", "://", "@/", "\n", "(", ")"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		if len(middle) > 3 {
			return // a longer one can spell a parameter of its own
		}
		password := "zq9" + middle + "zq9"
		for _, form := range []string{
			"host=db password=%s dbname=shop", "host=db password='%s'", "DSN=\"host=db password=%s\"",
			"app:%s@tcp(db)/shop", "mysql://app:%s@tcp(db)/shop", "app:%s@db:3306/shop",
			"jdbc:postgresql://db/shop?password=%s", "jdbc:mysql://app:%s@db/shop", "jdbc:mariadb://db/shop?password=%s",
			"postgresql+psycopg2://app:%s@db/shop", "unix://:%s@/run/redis.sock", "https://app:%s@db",
			"cache:6379,password=%s,ssl=true", "Host=db;Password=%s", "export URL='redis://:%s@cache'",
		} {
			text := fmt.Sprintf(form, password)
			_, err := storeOf(text)
			if err != nil && (!errors.Is(err, backend.ErrInvalid) || strings.Contains(err.Error(), "zq9")) {
				t.Errorf("%q gives the error %v", text, err)
			}
		}
	})
}
