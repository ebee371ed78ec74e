// Gendoc writes docs/reference/configuration.md, docs/reference/algorithms.md and python/starling/options.py from the
// options and the registries. It runs in the module's root directory.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/catalog"
	"github.com/starling/starling/option"
	"github.com/starling/starling/sweep"
)

const notice = "<!-- Written by `go generate .` from the source code. -->\n\n"

func main() {
	for path, text := range renderPages() {
		if err := os.WriteFile(path, text, 0o666); err != nil {
			log.Fatal(err)
		}
	}
}

func renderPages() map[string][]byte {
	keys := option.Describe(starling.Experiment{})
	kinds := catalog.Kinds(keys)
	var reference, algorithms page
	reference.WriteString(notice + referenceIntro)
	reference.writeSection("", append(keys, sweep.Keys()...))
	for _, kind := range kinds {
		if kind.Singular == "algorithm" {
			algorithms.WriteString(notice + algorithmsIntro)
			algorithms.writeAlgorithms(kind)
		} else {
			reference.writeKind(kind)
		}
	}
	return map[string][]byte{
		"docs/reference/configuration.md": reference.Bytes(),
		"docs/reference/algorithms.md":    algorithms.Bytes(),
		"python/starling/options.py":      renderTypeHints(keys, sweep.Keys()[0]),
	}
}

type page struct{ bytes.Buffer }

func (p *page) writeParagraph(format string, args ...any) { fmt.Fprintf(p, "\n"+format+"\n", args...) }

func (p *page) writeHeader(names ...string) {
	p.writeParagraph("| %s |\n|%s", strings.Join(names, " | "), strings.Repeat(" --- |", len(names)))
}

func (p *page) writeRow(cells ...string) {
	for _, cell := range cells {
		fmt.Fprintf(p, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
	}
	p.WriteString("|\n")
}

func formatCode(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func formatCodeList(words []string) string { return formatCode(strings.Join(words, "`, `")) }
