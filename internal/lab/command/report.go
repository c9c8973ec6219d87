package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock/internal/lab/report"
	"github.com/anylock/anylock/internal/lab/result"
)

const stdout = "-"

// outputs are where a run is reported.
type outputs struct {
	html, json string
	markdown   bool
}

func (o *outputs) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.html, "html", "", "write one self-contained page to `FILE`")
	cmd.Flags().BoolVar(&o.markdown, "markdown", false, "print the tables in Markdown")
}

// check finds a file that cannot be written before minutes are spent, and changes none.
func (o *outputs) check() error {
	if o.html != "" && filepath.Clean(o.html) == filepath.Clean(o.json) {
		return fmt.Errorf("--html and --json both name %q", o.html)
	}
	for _, path := range []string{o.html, o.json} {
		if path == "" || path == stdout {
			continue
		}
		if strings.HasPrefix(path, "--") {
			return fmt.Errorf("%s was taken for a file's name; --html and --json each need one", path)
		}
		_, missing := os.Lstat(path)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err == nil {
			err = file.Close()
		}
		if err == nil && missing != nil {
			err = os.Remove(path)
		}
		if err != nil {
			return exit{exitCannotWrite, err}
		}
	}
	return nil
}

// sameFile reports whether a and b name one file, which need not exist yet.
func sameFile(a, b string) bool {
	same := func(a, b string) bool {
		first, _ := os.Stat(a)
		second, _ := os.Stat(b)
		return os.SameFile(first, second)
	}
	return same(a, b) || filepath.Base(a) == filepath.Base(b) && same(filepath.Dir(a), filepath.Dir(b))
}

// deliver reports a run, and returns the exit that it calls for.
func (o *outputs) deliver(run result.Run) error {
	var tables bytes.Buffer
	if o.html != stdout && o.json != stdout {
		report.Text(&tables, run, o.style())
	}
	_, err := tables.WriteTo(os.Stdout)
	err = errors.Join(
		err,
		write(o.json, func(w io.Writer) error { return json.NewEncoder(w).Encode(run) }),
		write(o.html, func(w io.Writer) error { return report.HTML(w, run) }),
	)
	problems := run.Problems()
	for _, line := range problems.All() {
		say(line)
	}
	switch {
	case len(problems.Wrong) > 0:
		return exit{exitWrong, err}
	case err != nil:
		return exit{exitCannotWrite, err}
	case len(problems.Unavailable) > 0:
		return exit{code: exitUnavailable}
	case len(problems.Unproven) > 0:
		return exit{code: exitNotExercised}
	}
	return nil
}

func (o *outputs) style() report.Style {
	if o.markdown {
		return report.Markdown
	}
	return report.Plain
}

func write(path string, content func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	if path == stdout {
		return content(os.Stdout)
	}
	var b bytes.Buffer
	if err := content(&b); err != nil {
		return err
	}
	return os.WriteFile(path, b.Bytes(), 0o666)
}

func newReport() *cobra.Command {
	var o outputs
	var timeline string
	cmd := &cobra.Command{
		Use:   "report FILE",
		Short: "Report again on a run that compare --json saved",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			run, err := load(args[0])
			if err != nil {
				return err
			}
			if timeline != "" {
				store, fault, _ := strings.Cut(timeline, "/")
				return report.Picture(os.Stdout, run, tidy(store)+"/"+tidy(fault))
			}
			if sameFile(args[0], o.html) {
				return fmt.Errorf("--html would overwrite %s, the run itself", args[0])
			}
			if err := o.check(); err != nil {
				return err
			}
			return o.deliver(run)
		},
	}
	o.addFlags(cmd)
	cmd.Flags().StringVar(&timeline, "timeline", "", "print the first timeline of `STORE/FAULT` as SVG, and nothing else")
	cmd.MarkFlagsMutuallyExclusive("timeline", "html")
	return cmd
}

func load(path string) (run result.Run, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return run, err
	}
	err = json.Unmarshal(content, &run)
	if err == nil && len(run.Stores) == 0 {
		err = errors.New("it has no stores")
	}
	for _, s := range run.Stores {
		if err == nil && len(s.Cells) != len(run.Faults) {
			err = errors.New("its matrix has holes")
		}
	}
	if err != nil {
		return run, fmt.Errorf("%s is not what compare --json writes: %w", path, err)
	}
	return run, nil
}
