package conformance

import (
	"context"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// awkward has names that some store, collation, escaping or path would confuse.
var awkward = []string{
	"a", "A", "a ", " a", "a/", "/a", "a/b", "a//b", "a%2Fb", "a%2fb", "a%", "%", "%25", "a0", "a.", "a:", "a:b", "a\x00", "\x00", "a\x00b",
	"/", ".", "..", "../a", "*", "a*", "?", "_", "[a]", "\\", "{a}", "{a}b", "a{}b", "a}b", "{", "{}",
	"e", "é", "e\u0301", "ß", "ss", "😀", "😁", "\ue000", "\uffff", "\xff", "\xff\xff", "\xc3\x28", "\r\n", "\t", "\x1b[2J", "\x7f", "\u0085",
	"'", `"`, "'; DROP TABLE claim; --", "$1", "1", "01", "1.0", "1e0", "nil", "NULL", "zookeeper", "_c_a-lock-0000000001",
	strings.Repeat("n", backend.MaxName), strings.Repeat("n", backend.MaxName-1) + "m", strings.Repeat("\xff", backend.MaxName),
}

// A name is 1 to 512 arbitrary bytes, compared exactly. Distinct names never interact.
var anyName = []testCase{
	{name: "Locks", alone: true, run: func(s *scene) {
		holder, other := s.client(s.long()), s.client(s.long())
		var leases []anylock.Lease
		for _, name := range awkward {
			leases = append(leases, holder.take(name, anylock.WithOwner(ownerOf(name))))
		}
		s.together(len(awkward), func(i int) {
			name := awkward[i]
			other.busy(name)
			entries := other.inspect(name)
			s.expect(len(entries) == 1 && entries[0].Name == name && entries[0].Owner == ownerOf(name), "%q shows as %+v", name, entries)
			p := other.queue(name, anylock.Shared())
			holder.unlock(leases[i])
			other.unlock(p.granted(generous))
		})
	}},

	{name: "Marks", run: func(s *scene) {
		c := s.client(s.long())
		for _, n := range []int64{1, 0} {
			for i, name := range awkward {
				want := int64(len(awkward) - i)
				got, err := c.backend.Mark(s.ctx, s.key(name), n*want)
				s.must(err)
				s.expect(got == want, "the mark of %q is %d, want %d", name, got, want)
			}
		}
		c.take("a")
	}},

	{name: "SideKeys", run: func(s *scene) {
		c := s.client(s.long())
		c.take(name, anylock.Permits(2))
		c.queue(name)
		_, err := c.Once(s.ctx, "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
		s.must(err)

		// Whatever the store keeps for those, a user can pick as a name.
		traces, err := s.Traces(s.ctx, s.namespace)
		s.must(err)
		for _, trace := range traces {
			_, rest, _ := strings.Cut(trace, s.namespace)
			for _, twin := range []string{trace, rest, rest[min(1, len(rest)):]} {
				if twin != "" && twin != name && len(twin) <= backend.MaxName {
					c.unlock(c.take(twin))
				}
			}
		}
		c.sees(name, 2)
	}},

	{name: "Namespaces", run: func(s *scene) {
		unique := s.namespace + "-name"
		for _, namespace := range []string{s.namespace, s.namespace + "x", strings.ToUpper(s.namespace), "/v" + s.namespace + "/a.b/c_d-e", ""} {
			c := s.client(s.long(), anylock.WithNamespace(namespace))
			c.take(unique)
			c.busy(unique)
			c.sees(unique, 1)
		}
	}},
}

func ownerOf(name string) string { return name[:min(len(name), 256)] }
