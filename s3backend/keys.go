package s3backend

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/plainkey"
)

// maxSegment suits servers that keep each object in a file.
const maxSegment = 200

// path puts a key below the prefix.
func (c Config) path(key string) string { return strings.TrimPrefix(c.Prefix+"/"+key, "/") }

// pathOf returns PREFIX/NAMESPACE/KIND=NAME.
func (c Config) pathOf(key casbackend.Key) string { return c.headOf(key) + escape(key.Name) }

func (c Config) headOf(key casbackend.Key) string {
	return c.path(escape(key.Namespace) + "/" + string(key.Kind) + "=")
}

// escape writes as =XX each byte that some server or tool would take amiss. If that is too long, it
// gives ~ and base64, in segments. A folder ends in ~, so that none is named like an object.
func escape(text string) string {
	if plain := plainkey.Escape(text); len(plain) <= maxSegment {
		return plain
	}
	var segments []string
	for segment := range slices.Chunk(base64.RawURLEncoding.AppendEncode(nil, []byte(text)), maxSegment) {
		segments = append(segments, string(segment))
	}
	return "~" + strings.Join(segments, "~/")
}

func unescape(escaped string) (string, error) {
	encoded, long := strings.CutPrefix(escaped, "~")
	if !long {
		return plainkey.Unescape(escaped), nil
	}
	text, err := base64.RawURLEncoding.DecodeString(strings.ReplaceAll(encoded, "~/", ""))
	return string(text), err
}
