package cli

import (
	"testing"
	"time"
)

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, "010": 10 * time.Second, ".007": 7 * time.Millisecond, "2.": 2 * time.Second, "1E-2": 10 * time.Millisecond,
		"0": 0, " 5\r\n": 5 * time.Second, `"1.5"`: 1500 * time.Millisecond, "'2 H'": 2 * time.Hour, "1h 30m": 90 * time.Minute, "7D": 168 * time.Hour,
	} {
		var d duration
		if err := d.Set(text); err != nil || d.Duration != want {
			t.Errorf("%q gave %v, %v", text, d.Duration, err)
		}
	}
	for _, text := range []string{"", ".", "1 5", "1,5", "1M", "d", "1h30", "1e99", "10000000000", "inf", "NaN", "0x10", "1_0"} {
		var d duration
		if d.Set(text) == nil {
			t.Errorf("%q gave %v", text, d.Duration)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"30", "-.5", "1e9", "65535d", "1h 2m", "'3 S'", "9223372036.9"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var d, again duration
		if d.Set(text) != nil {
			return
		}
		if err := again.Set(d.Duration.String()); err != nil || again != d {
			t.Errorf("%q gave %v, which reads back as %v, %v", text, d.Duration, again.Duration, err)
		}
	})
}
