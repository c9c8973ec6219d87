package anylock

import (
	"slices"
	"testing"
)

// This test walks every interleaving of three clients that lock one name and run
// one tick under it, while a plan of deploys restarts them one at a time.

const (
	old, next = 0, 1 // the stores
	none      = -1
)

// stage is a URL: the epoch that it gives each store, or none.
type stage struct {
	epoch    [2]int8
	reversed bool // NEW -> OLD
}

func oldAlone(epoch int8) stage  { return stage{epoch: [2]int8{epoch, none}} }
func newAlone(epoch int8) stage  { return stage{epoch: [2]int8{none, epoch}} }
func moving(from, to int8) stage { return stage{epoch: [2]int8{from, to}} }

func (s stage) stores() []int {
	stores := slices.DeleteFunc([]int{old, next}, func(store int) bool { return s.epoch[store] == none })
	if s.reversed {
		slices.Reverse(stores)
	}
	return stores
}

// step is one request to one store, or a decision that needs none.
type step struct {
	do    action
	store int
}

type action int

const (
	announce action = iota
	join
	await
	readMark
	enter
	once
	leave
	release
)

type plan struct {
	stages []stage
	// Each of these breaks a rule of the protocol.
	readMarksFirst, skipTheTick bool
	// noGrantIn is a stage whose clients ask for the lock and never get it.
	noGrantIn int8
}

func (p plan) script(s stage) (script []step) {
	each := func(actions ...action) {
		for _, store := range s.stores() {
			for _, do := range actions {
				script = append(script, step{do, store})
			}
		}
	}
	switch {
	case len(s.stores()) == 1:
		each(announce, join, await)
	case p.readMarksFirst:
		each(readMark)
		each(join, await)
	default:
		each(join, await)
		each(readMark)
	}
	script = append(script, step{do: enter}, step{do: once}, step{do: leave})
	each(release)
	return script
}

type client struct {
	stage, step int8
	number      [2]int8 // its ticket in each store's queue, or zero
	marks       [2]int8
	inside      bool
}

type token struct{ epoch, store, number int8 }

// above reports whether t is sure to be greater. Numbers of two stores are unrelated.
func (t token) above(u token) bool {
	return u.number == 0 || t.epoch > u.epoch || t.epoch == u.epoch && t.store == u.store && t.number > u.number
}

type state struct {
	clients        [3]client
	counter, marks [2]int8
	last           token
	tickMarked     [2]bool
	tickRan        bool
	tickInMiddle   bool // a client of both stores has had the tick
	asked          int8
}

// moves returns the states that client i can bring about, or the promise that it breaks.
func (p plan) moves(s state, i int) (states []state, broken string) {
	c := &s.clients[i]
	url := p.stages[c.stage]
	script := p.script(url)
	if c.step == 0 {
		if restarted, ok := p.restart(s, i); ok {
			states = append(states, restarted)
		}
		s.asked++
		if s.asked > 4 {
			return states, ""
		}
	}
	switch now := script[c.step]; now.do {
	case announce:
		if s.marks[now.store] > url.epoch[now.store] {
			return nil, "a live client is refused"
		}
		s.marks[now.store] = url.epoch[now.store]
		if p.noGrantIn > 0 && c.stage == p.noGrantIn {
			return append(states, s), ""
		}
	case join:
		s.counter[now.store]++
		c.number[now.store] = s.counter[now.store]
	case await:
		for _, other := range s.clients {
			if n := other.number[now.store]; 0 < n && n < c.number[now.store] {
				return nil, ""
			}
		}
	case readMark:
		c.marks[now.store] = s.marks[now.store]
	case enter:
		t := c.token(url)
		if slices.ContainsFunc(s.clients[:], func(c client) bool { return c.inside }) {
			return nil, "two holders"
		} else if !t.above(s.last) {
			return nil, "a token falls"
		}
		s.last, c.inside, c.marks = t, true, [2]int8{}
	case once:
		runs := !slices.ContainsFunc(url.stores(), func(store int) bool { return s.tickMarked[store] })
		if runs && s.tickRan {
			return nil, "a tick runs twice"
		}
		for _, store := range url.stores() {
			s.tickMarked[store] = true
		}
		s.tickRan, s.tickInMiddle = true, s.tickInMiddle || len(url.stores()) == 2
	case leave:
		c.inside = false
	case release:
		c.number[now.store] = 0
	}
	c.step = (c.step + 1) % int8(len(script))
	return append(states, s), ""
}

func (c client) token(url stage) token {
	store := url.stores()[0]
	epoch := url.epoch[store]
	if len(url.stores()) == 2 {
		lead, fromNew := epochMarks{int64(c.marks[old]), int64(c.marks[next])}.tokenSource(int64(url.epoch[old]))
		epoch, store = int8(lead), old
		if fromNew {
			store = next
		}
	}
	return token{epoch, int8(store), c.number[store]}
}

// restart moves an idle client to the next stage, if the deploy before is finished.
func (p plan) restart(s state, i int) (state, bool) {
	at := s.clients[i].stage
	if int(at)+1 == len(p.stages) || slices.ContainsFunc(s.clients[:], func(c client) bool { return c.stage < at }) {
		return s, false
	}
	if len(p.stages[at].stores()) == 2 && s.tickRan && !s.tickInMiddle && !p.skipTheTick {
		return s, false
	}
	s.clients[i].stage++
	return s, true
}

// explore returns the promises that some interleaving breaks, and how many
// states have every client in the last stage after a grant.
func (p plan) explore() (broken []string, arrived int) {
	seen := map[state]bool{{}: true}
	for todo := []state{{}}; len(todo) > 0; {
		s := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		stuck := slices.ContainsFunc(s.clients[:], func(c client) bool { return c.step > 0 })
		for i, c := range s.clients {
			states, why := p.moves(s, i)
			if why != "" && !slices.Contains(broken, why) {
				broken = append(broken, why)
			}
			stuck = stuck && (c.step == 0 || len(states) == 0 && why == "")
			for _, s := range states {
				s.sortClients()
				if !seen[s] {
					seen[s], todo = true, append(todo, s)
				}
			}
		}
		if stuck && !slices.Contains(broken, "deadlock") {
			broken = append(broken, "deadlock")
		}
		if s.last.number > 0 && int(s.clients[0].stage) == len(p.stages)-1 {
			arrived++
		}
	}
	return broken, arrived
}

// sortClients makes states that differ only in who is who the same.
func (s *state) sortClients() {
	key := func(c client) []int8 { return []int8{c.stage, c.step, c.number[old], c.number[next]} }
	slices.SortFunc(s.clients[:], func(a, b client) int { return slices.Compare(key(a), key(b)) })
}

func TestEveryInterleavingKeepsThePromises(t *testing.T) {
	for name, stages := range map[string][]stage{
		"forward":                {oldAlone(0), moving(0, 1), newAlone(1)},
		"a second move":          {oldAlone(1), moving(1, 2), newAlone(2)},
		"back from stage 2":      {oldAlone(0), moving(0, 1), oldAlone(0), moving(0, 1), newAlone(1)},
		"back from stage 3":      {oldAlone(0), moving(0, 1), newAlone(1), moving(0, 1), oldAlone(2)},
		"back and forward again": {newAlone(1), moving(0, 1), oldAlone(2), moving(2, 3), newAlone(3)},
		"back one stage and on":  {moving(0, 1), newAlone(1), moving(0, 1), newAlone(1)},
	} {
		t.Run(name, func(t *testing.T) {
			if broken, arrived := (plan{stages: stages}).explore(); len(broken) > 0 || arrived == 0 {
				t.Errorf("broken: %q; %d states reach the last stage", broken, arrived)
			}
		})
	}
}

func TestEachRuleIsNeeded(t *testing.T) {
	forward := []stage{oldAlone(0), moving(0, 1), newAlone(1)}
	backToPlainOld := []stage{moving(0, 1), newAlone(1), moving(0, 1), oldAlone(0)}
	for name, c := range map[string]struct {
		plan
		breaks string
	}{
		"no middle stage":          {plan{stages: []stage{oldAlone(0), newAlone(1)}}, "two holders"},
		"no higher epoch":          {plan{stages: []stage{oldAlone(0), moving(0, 0), newAlone(0)}}, "a token falls"},
		"marks read before locks":  {plan{stages: forward, readMarksFirst: true}, "a token falls"},
		"no tick in the middle":    {plan{stages: forward, skipTheTick: true}, "a tick runs twice"},
		"the arrow reversed":       {plan{stages: []stage{moving(0, 1), {epoch: [2]int8{2, 1}, reversed: true}}}, "deadlock"},
		"back to plain OLD":        {plan{stages: backToPlainOld}, "a token falls"},
		"back after NEW only asks": {plan{stages: backToPlainOld, noGrantIn: 1}, "a token falls"},
		"NEW's old epoch reused":   {plan{stages: []stage{oldAlone(2), moving(0, 1), newAlone(1)}}, "a token falls"},
	} {
		t.Run(name, func(t *testing.T) {
			if broken, _ := c.explore(); !slices.Contains(broken, c.breaks) {
				t.Errorf("broken: %q, want %q", broken, c.breaks)
			}
		})
	}
}
