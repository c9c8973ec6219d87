//go:build slow

package lab_test

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

//go:embed testdata/measure.js
var measure string

// layout is what measure.js finds.
type layout struct {
	Width                                    int
	Cells, Bars, Timelines, Refusals, Curves int
	Faults                                   []string
}

func TestThePageInABrowser(t *testing.T) {
	u := newUser(t)
	u.run(0, "compare", "--stores=redis-unguarded,redlock-unguarded", "--faults=holder-paused,restart,failover,minority-down,empty-node,early-expiry", "--html=lab.html", "--json=run.json")
	run, want := u.results("run.json"), layout{Cells: 12, Bars: 2}
	want.Timelines = len(run.Controls)
	for _, s := range run.Stores {
		for _, c := range s.Cells {
			for _, trial := range c.Trials {
				want.Timelines += min(trial.Overlaps+trial.NotTold, 1)
				want.Refusals += min(trial.Refused, 1)
			}
		}
	}

	u.browse("lab.html", func(got layout) {
		if got.Cells != want.Cells || got.Bars != want.Bars || got.Timelines != want.Timelines || got.Refusals < max(want.Refusals, 1) {
			t.Errorf("the page has %+v, want %+v", got, want)
		}
	})
}

// browse shows a page at three widths, fails the test for what is wrong with it, and has check look at each layout.
func (u user) browse(page string, check func(layout)) {
	t := u.T
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal("chromium is not installed; run: sudo apt-get install chromium")
	}
	for _, width := range []int{1400, 800, 360} {
		// A frame can be narrower than a window. With srcdoc the page has no other file to lean on.
		frame := filepath.Join(u.Dir, "frame.html")
		must(t, os.WriteFile(frame, fmt.Appendf(nil, `<!doctype html><meta charset="utf-8"><script>%s</script><output></output><iframe width="%d" height="900" srcdoc="%s"></iframe>`,
			measure, width, html.EscapeString(u.Read(page))), 0o600))
		// Root cannot have the sandbox. No name resolves, so the browser reaches nothing.
		browser := u.Command(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--disable-background-networking",
			"--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir="+filepath.Join(u.temp, "profile"), "--dump-dom", "file://"+frame).Go().Exits(0)
		output := regexp.MustCompile(`<output>(.+?)</output>`).FindStringSubmatch(browser.Stdout.String())
		if output == nil {
			t.Fatalf("the page was not measured: %s", &browser.Stderr)
		}
		var got layout
		must(t, json.Unmarshal([]byte(html.UnescapeString(output[1])), &got))
		if got.Width != width {
			t.Errorf("the page is %d pixels wide, want %d", got.Width, width)
		}
		check(got)
		if len(got.Faults) > 0 {
			t.Errorf("at %d pixels:\n%s", width, strings.Join(got.Faults, "\n"))
		}
	}
}
