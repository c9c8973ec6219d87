package connstring

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Vocabulary has the parameters that other programs put in a store's URLs.
type Vocabulary struct {
	// Aliases maps their names to the adapter's.
	Aliases map[string]string
	// Ignored has those that bear neither on where locks are nor on how safe they are.
	Ignored []string
}

// Translate returns a copy of params with the adapter's names, and without those that are ignored.
func (v Vocabulary) Translate(params map[string]string) (map[string]string, error) {
	translated := map[string]string{}
	writtenAs := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if slices.Contains(v.Ignored, key) {
			continue
		}
		name := key
		if alias := v.Aliases[key]; alias != "" {
			name = alias
		}
		if earlier, given := translated[name]; given && earlier != params[key] {
			return nil, fmt.Errorf("%s and %s mean the same, and differ; keep one", writtenAs[name], key)
		}
		translated[name], writtenAs[name] = params[key], key
	}
	return translated, nil
}

// Take removes a parameter and returns its value, or "".
func Take(params map[string]string, key string) string {
	value := params[key]
	delete(params, key)
	return value
}

// TakeSwitch removes a parameter that is on or off.
func TakeSwitch(params map[string]string, key string) (on, given bool, err error) {
	value, given := params[key]
	if !given {
		return false, false, nil
	}
	delete(params, key)
	switch strings.ToLower(value) {
	case "on", "true", "yes", "1":
		return true, true, nil
	case "off", "false", "no", "0":
		return false, true, nil
	}
	return false, true, fmt.Errorf("%s=%q is neither on nor off", key, value)
}

// TakeCredential removes the parameter user or password, and puts its value in field.
func TakeCredential(params map[string]string, key string, field *string) error {
	value := Take(params, key)
	switch {
	case value == "":
	case *field != "" && *field != value:
		return fmt.Errorf("the %s is given twice, with different values", key)
	default:
		*field = value
	}
	return nil
}
