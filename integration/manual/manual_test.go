// Package manual_test keeps the manual true to the code.
package manual_test

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

func read(t *testing.T, file string) []byte {
	t.Helper()
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func pages(t *testing.T) (files []string) {
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		found, _ := filepath.Glob(filepath.Join(root, pattern))
		if len(found) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		files = append(files, found...)
	}
	return files
}

var (
	snippet    = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")
	importLine = regexp.MustCompile(`(?m)^import (?:_ )?(".*")$`)
)

// TestSnippetsCompile makes each Go snippet the body of a function. It lets pass
// only what a fragment cannot help, such as a variable that is not used.
func TestSnippetsCompile(t *testing.T) {
	prelude := read(t, "testdata/prelude.go")
	source := bytes.NewBuffer(prelude)
	for _, page := range pages(t) {
		text := read(t, page)
		for _, at := range snippet.FindAllSubmatchIndex(text, -1) {
			body := text[at[2]:at[3]]
			if bytes.HasPrefix(body, []byte("package main")) {
				continue // TestEveryBlockIsRun runs it
			}
			for _, imported := range importLine.FindAllSubmatch(body, -1) {
				if !bytes.Contains(prelude, imported[1]) {
					t.Errorf("%s imports %s, which the prelude does not", page, imported[1])
				}
			}
			line := 1 + bytes.Count(text[:at[2]], []byte("\n"))
			fmt.Fprintf(source, "\nfunc _() error {\n//line %s:%d\n%s\npanic(0)\n}\n", page, line, importLine.ReplaceAll(body, nil))
		}
	}

	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "prelude.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	config := types.Config{
		Importer: importer.ForCompiler(files, "gc", exports(t, file)),
		Error: func(err error) {
			if e := err.(types.Error); !e.Soft { //nolint:errorlint // the checker passes nothing else
				t.Error(err)
			}
		},
	}
	_, _ = config.Check("manual", files, []*ast.File{file}, nil)
}

// exports compiles what file imports.
func exports(t *testing.T, file *ast.File) importer.Lookup {
	// With -race, the packages are those that the other tests have built.
	list := exec.CommandContext(t.Context(), "go", "list", "-race", "-export", "-f", "{{.ImportPath}} {{.Export}}")
	for _, spec := range file.Imports {
		list.Args = append(list.Args, strings.Trim(spec.Path.Value, `"`))
	}
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, export, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = export
	}
	return func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) }
}

var (
	link     = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInTag = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, parts := range link.FindAllStringSubmatch(string(snippet.ReplaceAll(read(t, page), nil)), -1) {
			target := page
			if parts[1] != "" {
				target = filepath.Join(filepath.Dir(page), parts[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if parts[2] != "" && !hasHeading(read(t, target), parts[2]) {
				t.Errorf("%s: %s has no heading %s", page, target, parts[2])
			}
		}
	}
}

func hasHeading(page []byte, anchor string) bool {
	for _, title := range heading.FindAllStringSubmatch(string(page), -1) {
		if strings.ReplaceAll(notInTag.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
