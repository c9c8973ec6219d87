package connstring

import (
	"errors"
	"fmt"
	"regexp"
)

var (
	// semicolonShape matches the form of .NET, ODBC and PDO, as in Server=db;Database=shop.
	semicolonShape = regexp.MustCompile(`^(?:\w+:)?[\w ]+=(?:[^;='\s]*|\{[^}]*\})\s*;`)
	fileShape      = regexp.MustCompile(`^(?i:file:|data source\s*=[^;]*\.(?:db|sqlite3?)\b|[.~]*/|[a-z]:\\|[\w./-]+\.(?:db|sqlite3?)$)`)
	socketShape    = regexp.MustCompile(`^unix:|^/.*\.sock$`)
	unexpanded     = regexp.MustCompile(`^(?:\$[{(]?\w|%\w+%|\{\{)`)
	strayQuote     = regexp.MustCompile("^[\"'`“‘<]")
	knownPort      = regexp.MustCompile(`:(2181|2379|26379|3306|4222|5432|6380)(?:$|[,/?])`)

	errFile = errors.New("for an SQLite file, write sqlite:// and an absolute path, as in sqlite:///var/lib/myapp/locks.db")
)

// advise says what to write in place of text, which has no one meaning.
func advise(text string) error {
	switch {
	case text == "":
		return errors.New("it is empty; if it comes from a variable, see that it is set")
	case strayQuote.MatchString(text):
		return errors.New("write it without the quotes or brackets around it")
	case unexpanded.MatchString(text):
		return errors.New("it is a variable that was not expanded; write the URL itself")
	case socketShape.MatchString(text):
		return errors.New("for a socket, write unix:///PATH for Redis, mysql://USER@/DATABASE?socket=/PATH or postgres:///DATABASE?host=/FOLDER")
	case fileShape.MatchString(text):
		return errFile
	case semicolonShape.MatchString(text):
		return errors.New("write a URL in place of Key=Value; pairs: postgres://USER:PASSWORD@HOST/DATABASE, or the same with mysql://")
	default:
		return fmt.Errorf("it must start with a scheme and ://, as in %s", exampleFor(text))
	}
}

var examples = map[string]string{
	"2181":  "zk://HOST:2181",
	"2379":  "etcd://HOST:2379",
	"26379": "redis+sentinel://HOST:26379?master_name=M",
	"3306":  "mysql://USER:PASSWORD@HOST:3306/DATABASE",
	"4222":  "nats://HOST:4222",
	"5432":  "postgres://USER:PASSWORD@HOST:5432/DATABASE",
	"6380":  "rediss://HOST:6380",
}

// exampleFor returns a URL of the store that usually listens on the port in address.
func exampleFor(address string) string {
	if port := knownPort.FindStringSubmatch(address); port != nil {
		return examples[port[1]]
	}
	return "redis://localhost:6379"
}
