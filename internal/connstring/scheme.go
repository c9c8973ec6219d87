package connstring

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// schemeAliases has other programs' names for anylock's schemes.
var schemeAliases = map[string]string{
	"pgsql": "postgres", "pgx": "postgres", "pgx5": "postgres", "postgis": "postgres",
	"mysql2": "mysql", "trilogy": "mysql",
	"sqlite3":   "sqlite",
	"redis+tls": "rediss", "redis+ssl": "rediss", "redis+socket": "redis+unix", "redis-socket": "redis+unix",
}

// sqlAlchemyDrivers has what may follow a +. Any other word could ask for something, as +ssl would.
var sqlAlchemyDrivers = strings.Fields(`
	asyncpg pg8000 psycopg psycopg2 psycopg2cffi
	aiomysql asyncmy cymysql mariadbconnector mysqlconnector mysqldb pymysql
	aiosqlite pysqlite`)

// fromScheme rewrites a URL whose scheme no adapter serves. It leaves one that it does not know as it is.
func fromScheme(scheme, rest string) (string, error) {
	if host := hostAndSocket.FindStringSubmatch(rest); host != nil && strings.HasPrefix(scheme, "mysql") && host[1] != "localhost" {
		return "", errors.New("it has both a host and a socket, and programs differ in which they use; keep one")
	}
	if dialect, driver, _ := strings.Cut(scheme, "+"); slices.Contains(sqlAlchemyDrivers, driver) {
		return fromSQLAlchemy(dialect, rest)
	}
	if alias := schemeAliases[scheme]; alias != "" {
		return alias + "://" + rest, nil
	}
	switch scheme {
	case "unix":
		return fromSocket(rest)
	case "file":
		return "", errFile
	case "http", "grpc":
		return "", fmt.Errorf("%s:// does not say which store this is; for etcd, write etcd://HOST:2379, and for S3, s3://BUCKET?endpoint=http://HOST", scheme)
	case "https", "grpcs":
		return "", fmt.Errorf("%s:// does not say which store this is; for etcd:// with TLS, write etcds://HOST:2379, and for S3, s3://BUCKET?endpoint=https://HOST", scheme)
	case "tls":
		return "", errors.New("tls:// does not say which store this is; write the store's scheme, as in rediss://HOST for Redis or natss://HOST for NATS")
	case "tcp":
		return "", fmt.Errorf("%s:// does not say which store this is; write the store's scheme, as in %s", scheme, exampleFor(rest))
	case "sentinel", "redis-sentinel", "rediss-sentinel":
		return "", errors.New("for Sentinel, write redis+sentinel://h1,h2,h3?master_name=M, or rediss+sentinel:// with TLS")
	}
	return withPlainAddress(scheme, rest), nil
}

func fromSQLAlchemy(dialect, rest string) (string, error) {
	if dialect == "sqlite" {
		// After three slashes its paths are relative, and after four absolute.
		return fromSQLitePath(strings.TrimPrefix(rest, "/"))
	}
	address, query, _ := strings.Cut(rest, "?")
	return dialect + "://" + address + "?" + strings.ReplaceAll(query, "+", "%20"), nil
}

// fromSocket takes unix:// for Redis, as Redis's clients do, unless the file is plainly another server's.
func fromSocket(rest string) (string, error) {
	address, _, _ := strings.Cut(rest, "?")
	switch file := address[strings.LastIndex(address, "/")+1:]; {
	case strings.HasPrefix(file, ".s.PGSQL"):
		return "", errors.New("unix:// is for Redis; for PostgreSQL, write postgres:///DATABASE?host=/FOLDER")
	case strings.HasPrefix(file, "mysql") || strings.HasPrefix(file, "mariadb"):
		return "", errors.New("unix:// is for Redis; for MySQL, write mysql://USER@/DATABASE?socket=/PATH")
	}
	return "redis+unix://" + rest, nil
}

var (
	sqlitePrefix = regexp.MustCompile(`^(?i)sqlite3?:`)
	drivePrefix  = regexp.MustCompile(`^[A-Za-z]:/`)
)

func fromSQLitePath(path string) (string, error) {
	switch {
	case strings.HasPrefix(path, ":memory:"):
		return "", errors.New("for locks within one process, use memory://")
	case strings.HasPrefix(path, "///"):
		return "sqlite:" + path, nil
	case strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//"):
		return "sqlite://" + path, nil
	case drivePrefix.MatchString(path):
		return "sqlite:///" + path, nil
	default:
		return "", errFile
	}
}

// hostAndSocket matches the rest of a URL that has both, and gives the host.
var hostAndSocket = regexp.MustCompile(`^(?:[^/?]*@)?([^@/?:]+)(?::\d*)?/.*[?&](?:unix_)?socket=[^&]`)
