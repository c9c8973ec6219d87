package supervise

import "testing"

func FuzzParseStat(f *testing.F) {
	for _, seed := range []string{"sleep", "", "a) R (b", ") Z ", "\n("} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		want := member{Process: Process{PID: 7, Name: name}, busy: true}
		if got, ok := parseStat(7, "7 ("+name+") R 1 7 7 0"); !ok || got != want {
			t.Errorf("the name %q gave %+v, %t", name, got, ok)
		}
		parseStat(7, name) // a read may be cut short anywhere
	})
}
