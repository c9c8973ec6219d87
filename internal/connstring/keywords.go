package connstring

import (
	"errors"
	"regexp"
	"strings"
)

// pgx reads libpq's keyword strings too, but returns only the finished configuration. That no
// longer says which keywords were given, and the adapter's defaults and checks depend on it.
// So the string is split here, and a fuzz test in the adapter holds that to what pgx does.

var (
	keywordStart = regexp.MustCompile(`^\w+\s*=`)
	libpqKeyword = regexp.MustCompile(`(?i)(?:^|[\s'])(?:host|hostaddr|port|dbname|user|service)\s*=`)
	// keywordPair matches key='value' or key=value. In both, a backslash escapes what follows it.
	keywordPair = regexp.MustCompile(`(?s)^(\w+)[\s\v]*=[\s\v]*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\v'\\]|\\.)(?:[^\s\v\\]|\\.)*)|$)[\s\v]*`)
	backslashed = regexp.MustCompile(`(?s)\\(.)`)
)

// isKeywords reports whether text is in libpq's form, as in host=db dbname=shop.
func isKeywords(text string) bool {
	return keywordStart.MatchString(text) && libpqKeyword.MatchString(text) && !semicolonShape.MatchString(text)
}

func fromKeywords(text string) (string, error) {
	if strings.ContainsRune(text, 0) {
		return "", errors.New("it has a NUL byte in it")
	}
	params, ok := splitKeywords(text)
	if !ok {
		return "", errors.New(`write keywords as host=db dbname=shop, and quote a value that has a space, as in password='a b'`)
	}
	return withParams("postgres://", params)
}

func splitKeywords(text string) (params []param, ok bool) {
	for text != "" {
		pair := keywordPair.FindStringSubmatch(text)
		if pair == nil {
			return nil, false
		}
		value := backslashed.ReplaceAllString(pair[2]+pair[3], "$1")
		params = append(params, param{strings.ToLower(pair[1]), value})
		text = text[len(pair[0]):]
	}
	return params, true
}
