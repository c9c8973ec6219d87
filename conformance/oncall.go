package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// An operator can see who holds and waits, and remove one claim.
var onCall = []testCase{
	{name: "Inspect", run: func(s *scene) {
		c, operator := s.client(s.long()), s.client(s.long())
		start := time.Now().Add(-time.Second)
		l := c.take(name, anylock.WithOwner("holder"), anylock.Permits(2))
		c.queue(name, anylock.WithOwner("writer"))
		c.queue(name, anylock.WithOwner("reader"), anylock.Shared())
		operator.sees(name, 3)

		want := []anylock.Entry{
			{Name: name, Owner: "holder", Limit: 2, Held: true, Token: l.Token()},
			{Name: name, Owner: "writer", Limit: 1},
			{Name: name, Owner: "reader", Limit: 0},
		}
		for i, e := range operator.inspect(name) {
			s.expect(e.Since.After(start) && time.Until(e.Since) < time.Second, "entry %d arrived at %v", i, e.Since)
			s.expect(time.Until(e.Expires) > 0 && time.Until(e.Expires) < 2*s.long(), "entry %d expires at %v", i, e.Expires)
			s.expect(e.Granted.IsZero() != e.Held, "entry %d was granted at %v", i, e.Granted)
			want[i].ID, want[i].Since, want[i].Expires, want[i].Granted = e.ID, e.Since, e.Expires, e.Granted
			s.expect(e == want[i], "entry %d is %+v, want %+v", i, e, want[i])
		}
	}},

	{name: "AgeCountsFromTheGrant", run: func(s *scene) {
		holder, next := s.client(s.long()), s.client(s.long())
		l := holder.take(name)
		p := next.queue(name, anylock.WithOwner("1 2 next"))
		queued := time.Now()
		s.sleep(short)
		released := time.Now()
		holder.unlock(l)
		l = p.granted(generous)
		for range 2 {
			e := holder.inspect(name)[0]
			s.expect(e.Owner == "1 2 next" && e.Token == l.Token(), "the holder shows as %+v", e)
			s.expect(e.Since.Before(queued.Add(short/4)), "it was in the queue by %v, and shows %v", queued, e.Since)
			s.expect(e.Granted.After(released.Add(-short/2)) && time.Until(e.Granted) < short/4, "it was granted after %v, and shows %v", released, e.Granted)
			s.must(l.Renew(s.ctx))
		}
		next.unlock(l)
		holder.sees(name, 0)
	}},

	{name: "ListByPrefix", run: func(s *scene) {
		c := s.client(s.long())
		s.client(s.long(), anylock.WithNamespace(s.namespace+"x")).take("a")
		names := []string{"a", "A", "a*", "a%", "a_", "a/b", "a\\", "a[b]", "ab", "b", "é", "è", "\xff", "\xff\xff"}
		for _, name := range names {
			c.take(name)
		}
		for _, prefix := range []string{"", "a", "a*", "a%", "a_", "a/", "a\\", "a[", "\xc3", "\xff", "z"} {
			want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, prefix) })
			slices.Sort(want)
			got := c.listed(prefix)
			s.expect(slices.Equal(got, want), "prefix %q lists %q, want %q", prefix, got, want)
		}
	}},

	{name: "ListManyPages", alone: true, run: func(s *scene) {
		c := s.client(s.long())
		const workers, each = 50, 22
		s.together(workers, func(i int) {
			for j := range each {
				c.lock(fmt.Sprint(i, "-", j))
			}
		})
		got := c.listed("")
		s.expect(len(got) == workers*each && len(slices.Compact(got)) == workers*each, "%d names list as %d", workers*each, len(got))
		for _, err := range c.List(s.ctx, "") {
			s.must(err)
			break // a listing that is left must not go on yielding
		}
	}},

	{name: "ForceReleaseSparesSuccessor", run: func(s *scene) {
		holder, next, operator := s.client(s.long()), s.client(s.long()), s.client(s.long())
		first := holder.take(name)
		p := next.queue(name)
		id := operator.inspect(name)[0].ID
		s.must(operator.ForceRelease(s.ctx, name, id))
		second := p.granted(generous)
		s.is(operator.ForceRelease(s.ctx, name, id), anylock.ErrLost)
		s.is(first.Unlock(s.ctx), anylock.ErrLost)
		next.unlock(second)
	}},

	{name: "MistypedParameter", run: func(s *scene) {
		u, err := backend.ParseURL(s.URL)
		s.must(err)
		u.Params["name_space"] = "a"
		b, err := s.open(u)
		if err == nil {
			_ = b.Close()
		}
		s.expect(errors.Is(err, backend.ErrInvalid), "a URL with an unknown parameter gave the error %v, want that of URL.Allow", err)
	}},

	{name: "StoreHasAName", run: func(s *scene) {
		s.expect(s.client(s.long()).backend.Info().Store != "", "Info.Store is empty")
	}},

	{name: "CheckChangesNothing", run: func(s *scene) {
		operator := s.client(s.long(), anylock.WithEpoch(3))
		warnings, err := operator.Check(s.ctx)
		s.must(err)
		for _, w := range warnings {
			s.expect(w.Problem != "" && w.Fix != "", "warning %+v lacks its problem or its fix", w)
		}
		s.expect(len(operator.listed("")) == 0, "Check left a claim")
		s.client(s.long()).take(name) // a raised epoch would refuse this
	}},
}

// listed returns the sorted names that List yields.
func (c *client) listed(prefix string) []string {
	var names []string
	for e, err := range c.List(c.s.ctx, prefix) {
		c.s.must(err)
		names = append(names, e.Name)
	}
	slices.Sort(names)
	return names
}
