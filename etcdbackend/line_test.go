package etcdbackend

import "testing"

// A deletion can be heard of after a scan has shown the key's next life.
func TestLateNewsSparesAKeyThatIsBack(t *testing.T) {
	back, waiter := place{9, "theirs"}, place{10, "ours"}
	l := &line{places: []place{back, waiter}, limits: []int{1, 1}}
	var s store
	if s.strike(l, place{7, back.slot}); len(l.places) != 2 {
		t.Fatal("a deletion at revision 8 struck a key that was created at 9")
	}
	if s.strike(l, back); len(l.places) != 1 || l.places[0] != waiter {
		t.Fatalf("the line is %v", l.places)
	}
}
