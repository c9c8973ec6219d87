package zkbackend

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

// The data of every node starts with the family and the format's version.
const (
	family = "anylock/"
	header = family + "1"
)

const (
	anyVersion     = -1
	idDigits       = 32
	sequenceDigits = 10
)

// No name's node is called so, since there a % is always followed by two hex digits.
const (
	indexNode = "%lasting"
	clockNode = "%clock"
)

// entrySuffix keeps an entry of the index from ending in digits, as a claim does.
const entrySuffix = "-claim"

func (s *store) namespacePath(namespace string) string {
	return path.Join("/", s.root, namespace)
}

func (s *store) queuePath(k backend.Key) string {
	dir := path.Join(s.namespacePath(k.Namespace), escape(k.Name))
	if dir == "/zookeeper" { // the server's own
		return "/%7Aookeeper"
	}
	return dir
}

func (s *store) markPath(k backend.Key) string {
	return path.Join(s.namespacePath(k.Namespace), ordered.MarkPrefix+escape(k.Name))
}

func indexEntry(dir, id string) string {
	return path.Join(path.Dir(dir), indexNode, id+entrySuffix)
}

// nodePrefix is a claim's node name, to which the server adds a sequence number.
// It has the limit, so that one listing shows who holds.
func nodePrefix(c backend.Claim) string {
	return fmt.Sprintf("_c_%s-%d-lock-", c.ID, c.Limit)
}

// node is a claim's node. Its Key is its name, its Order its sequence number, and its
// ID the one that it was made with.
type node = ordered.Position

// saturated reports whether the parent's 32-bit counter had run out when n was made.
// The server then repeats its last number, or goes negative.
func saturated(n node) bool { return n.ID == "" || n.Order >= math.MaxInt32 }

// parseNode reports false for a child with no sequence number, which is no claim.
func parseNode(name string) (node, bool) {
	cut := len(name) - sequenceDigits
	if cut < 0 {
		return node{Key: name}, false
	}
	sequence, err := strconv.ParseUint(name[cut:], 10, 63)
	n := node{Key: name, Order: int64(sequence), Limit: backend.Exclusive}
	if err != nil {
		return n, false
	}
	if id, limit, ours := parseNodePrefix(name[:cut]); ours {
		n.ID, n.Limit = id, limit
	}
	return n, true
}

// parseNodePrefix undoes nodePrefix. A regular expression would be most of a listing's cost.
func parseNodePrefix(prefix string) (id string, limit int, ok bool) {
	rest, starts := strings.CutPrefix(prefix, "_c_")
	rest, ends := strings.CutSuffix(rest, "-lock-")
	id, digits, _ := strings.Cut(rest, "-")
	if !starts || !ends || len(id) != idDigits || strings.Trim(id, "0123456789abcdef") != "" {
		return "", 0, false
	}
	number, err := strconv.ParseUint(digits, 10, strconv.IntSize-1)
	return id, int(number), err == nil
}

// parseNodes returns the nodes among children.
func parseNodes(children []string) (nodes []node) {
	for _, name := range children {
		if n, ok := parseNode(name); ok {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// claimData is what a node's name and data say of its claim.
type claimData struct {
	id    string
	ttl   time.Duration
	owner string
	// token and since, in Unix milliseconds, are zero unless the node has taken the place of
	// another. They are then the zxid and the time at which that one was created.
	token, since int64
	waited       time.Duration // zero unless the wait was long
}

// encode returns the data of the node that was made with nodeID. If there is more to say than
// the TTL and the owner, a plus sign comes before the TTL. A reader that knows nothing of
// that gets the right TTL, and takes the rest for part of the owner.
func (c claimData) encode(nodeID string) []byte {
	if c.id == nodeID && c.token == 0 && c.waited == 0 {
		return fmt.Appendf(nil, "%s %d %s", header, c.ttl.Milliseconds(), c.owner)
	}
	return fmt.Appendf(nil, "%s +%d %s %d %d %d %s", header, c.ttl.Milliseconds(), c.id, c.token, c.since, c.waited.Milliseconds(), c.owner)
}

func decodeClaim(dir string, n node, data []byte) (claimData, error) {
	body, known := strings.CutPrefix(string(data), header+" ")
	number, rest, _ := strings.Cut(body, " ")
	ttl, err := time.ParseDuration(number + "ms")
	if !known || err != nil {
		return claimData{}, unknownFormat(dir + "/" + n.Key)
	}
	if !strings.HasPrefix(number, "+") {
		return claimData{id: n.ID, ttl: ttl, owner: rest}, nil
	}
	fields := strings.SplitN(rest, " ", 5)
	if len(fields) != 5 {
		return claimData{}, unknownFormat(dir + "/" + n.Key)
	}
	token, tokenErr := strconv.ParseInt(fields[1], 10, 64)
	since, sinceErr := strconv.ParseInt(fields[2], 10, 64)
	waited, waitedErr := time.ParseDuration(fields[3] + "ms")
	if cmp.Or(tokenErr, sinceErr, waitedErr) != nil {
		return claimData{}, unknownFormat(dir + "/" + n.Key)
	}
	return claimData{id: fields[0], ttl: ttl, token: token, since: since, waited: waited, owner: fields[4]}, nil
}

func encodeIndexEntry(dir string) []byte { return []byte(header + " " + path.Base(dir)) }

func decodeIndexEntry(entry string, data []byte) (dir, id string, err error) {
	segment, known := strings.CutPrefix(string(data), header+" ")
	id, named := strings.CutSuffix(path.Base(entry), entrySuffix)
	if !known || !named {
		return "", "", unknownFormat(entry)
	}
	return path.Join(path.Dir(path.Dir(entry)), segment), id, nil
}

func encodeMark(n int64) []byte { return fmt.Appendf(nil, "%s %d", header, n) }

func decodeMark(path string, data []byte) (int64, error) {
	body, known := bytes.CutPrefix(data, []byte(header+" "))
	n, err := strconv.ParseInt(string(body), 10, 64)
	if !known || err != nil {
		return 0, unknownFormat(path)
	}
	return n, nil
}

func unknownFormat(path string) error {
	return fmt.Errorf("%w: the node %q is not in format 1; if a newer anylock wrote it, upgrade this one", backend.ErrInvalid, path)
}

// escape returns name as a node's name.
func escape(name string) string {
	dots := name == "." || name == ".."
	return kit.Escape(name, func(r rune) bool {
		// The server looks at UTF-16 and refuses surrogates, so nothing above U+FFFF passes.
		return dots || unicode.IsControl(r) || 0xD800 <= r && r <= 0xF8FF || r >= 0xFFF0
	})
}
