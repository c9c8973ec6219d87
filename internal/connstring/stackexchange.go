package connstring

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

var (
	stackExchangeNames = map[string]string{"defaultdatabase": "db", "name": "client_name"}
	// stackExchangeTuning has the options that concern only that client's own connections.
	stackExchangeTuning = strings.Fields(`
		abortconnect allowadmin asynctimeout configcheckseconds connectretry connecttimeout keepalive resolvedns
		responsetimeout synctimeout`)
	// stackExchangeShape matches StackExchange.Redis's form: hosts, then options, all joined by commas.
	stackExchangeShape = regexp.MustCompile(`^(?i)(?:(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?\s*,\s*)+` +
		`(?:user|password|ssl\w*|defaultdatabase|name|servicename|` + strings.Join(stackExchangeTuning, "|") + `)\s*=`)
	portSuffix = regexp.MustCompile(`:\d+$`)
)

func fromStackExchange(text string) (string, error) {
	items := strings.Split(text, ",")
	host := strings.TrimSpace(items[0])
	var params []param
	for _, item := range items[1:] {
		key, value, isOption := strings.Cut(item, "=")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
		switch {
		case key == "" || slices.Contains(stackExchangeTuning, key):
		case !isOption || key == "servicename":
			return "", errors.New("write redis://:PASSWORD@HOST, or for several hosts redis+cluster://h1,h2 or redis+sentinel://h1,h2?master_name=M")
		case stackExchangeNames[key] != "":
			params = append(params, param{stackExchangeNames[key], value})
		default:
			params = append(params, param{key, value})
		}
	}
	secure := slices.ContainsFunc(params, func(p param) bool { return p.key == "ssl" && strings.EqualFold(p.value, "true") })
	if secure && !portSuffix.MatchString(host) {
		host += ":6380" // that client's default with TLS
	}
	return withParams("redis://"+host, params)
}
