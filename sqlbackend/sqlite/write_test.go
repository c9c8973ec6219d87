package sqlite

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOneGapEndsAStint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pacer
		gaps := 0
		for range 100 {
			if owed := p.owed(); owed > 0 {
				gaps++
				time.Sleep(owed)
			}
			start := time.Now()
			time.Sleep(stint / 10)
			p.wrote(start)
		}
		if gaps != 9 {
			t.Errorf("ten stints had %d gaps between them", gaps)
		}
	})
}
