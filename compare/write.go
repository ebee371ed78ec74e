package compare

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mattn/go-runewidth"

	"github.com/starling/starling/internal/storage/rundir"
)

// Formats returns the formats that [Table.Write] supports.
func Formats() []string { return []string{"text", "csv", "markdown", "latex"} }

// Write writes the table in one of the [Formats]. Names are escaped for the format.
func (t *Table) Write(w io.Writer, format string) error {
	var out bytes.Buffer
	switch format {
	case "text":
		t.writeText(&out)
	case "csv":
		return rundir.EncodeCSV(w, slices.Values(t.records()))
	case "markdown":
		t.writeMarkdown(&out)
	case "latex":
		t.writeLaTeX(&out)
	default:
		return fmt.Errorf("unknown format %q; expected one of: %s", format, strings.Join(Formats(), ", "))
	}
	_, err := out.WriteTo(w)
	return err
}

// VisibleColumns returns the columns that have a title.
func (t *Table) VisibleColumns() []Column {
	return filter(t.Columns, func(col Column) bool { return col.Title != "" })
}

// records returns CSV records with each number at full precision, and its margin in a separate column.
func (t *Table) records() [][]any {
	records := make([][]any, 1)
	for _, col := range t.Columns {
		add := func(name string, of func(Cell) any) {
			records = append(records, make([][]any, len(col.Cells)+1-len(records))...)
			records[0] = append(records[0], name)
			for i, cell := range col.Cells {
				value := of(cell)
				if x, ok := value.(float64); ok && math.IsNaN(x) {
					value = nil
				}
				records[i+1] = append(records[i+1], value)
			}
		}
		if !col.Numeric {
			add(col.Key, func(c Cell) any { return c.Text })
			continue
		}
		add(col.Key, func(c Cell) any { return c.Mean })
		if slices.ContainsFunc(col.Cells, func(c Cell) bool { return c.MarginText != "" }) {
			add(col.Key+t.marginSuffix, func(c Cell) any { return c.Margin })
		}
	}
	return records
}

var mathPattern = regexp.MustCompile(`\$[^$]+\$`)

// escapeAroundMath escapes text except for its parts between dollar signs.
func escapeAroundMath(text string, escape func(string) string) string {
	var escaped strings.Builder
	formulas := append(mathPattern.FindAllString(text, -1), "")
	for i, part := range mathPattern.Split(text, -1) {
		escaped.WriteString(escape(part) + formulas[i])
	}
	return escaped.String()
}

// formatLines returns the titles and then each row, escaped and padded so that the columns align. boldFormat has a verb
// for the text.
func (t *Table) formatLines(escape func(string) string, boldFormat string) (lines [][]string) {
	for _, col := range t.VisibleColumns() {
		texts, width := []string{escape(Printable(col.Title))}, 0
		for _, cell := range col.Cells {
			text := escape(Printable(cell.String()))
			switch {
			case t.Math && col.Key == "name":
				text = escapeAroundMath(Printable(cell.Text), escape)
			case cell.IsBest && !t.Plain:
				text = fmt.Sprintf(boldFormat, text)
			}
			texts = append(texts, text)
		}
		for _, text := range texts {
			width = max(width, runewidth.StringWidth(text))
		}
		fill := runewidth.FillRight
		if col.Numeric {
			fill = runewidth.FillLeft
		}
		lines = append(lines, make([][]string, len(texts)-len(lines))...)
		for i, text := range texts {
			lines[i] = append(lines[i], fill(text, width))
		}
	}
	return lines
}

// Printable replaces each control character with a space.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

func (t *Table) writeText(w io.Writer) {
	for _, line := range t.formatLines(strings.Clone, "%s") {
		fmt.Fprintln(w, strings.Join(line, "  "))
	}
	fmt.Fprintln(w)
	for _, note := range t.Notes {
		fmt.Fprintln(w, Printable(note))
	}
}

// alignments returns left or right for each column that is shown.
func (t *Table) alignments(left, right string) (all []string) {
	for _, col := range t.VisibleColumns() {
		if col.Numeric {
			all = append(all, right)
		} else {
			all = append(all, left)
		}
	}
	return all
}

func (t *Table) writeMarkdown(w io.Writer) {
	var pairs []string
	for _, c := range "\\`*_[]<>|&~$#" {
		pairs = append(pairs, string(c), `\`+string(c))
	}
	escape := strings.NewReplacer(pairs...).Replace
	for _, line := range slices.Insert(t.formatLines(escape, "**%s**"), 1, t.alignments("---", "--:")) {
		fmt.Fprintf(w, "| %s |\n", strings.Join(line, " | "))
	}
	for _, note := range t.Notes {
		fmt.Fprintf(w, "\n%s\n", escape(Printable(note)))
	}
}

// writeLaTeX writes a tabular for the booktabs package, with the notes as comments for its caption.
func (t *Table) writeLaTeX(w io.Writer) {
	escape := strings.NewReplacer(
		`\`, `\textbackslash{}`, "{", `\{`, "}", `\}`, "$", `\$`, "&", `\&`, "#", `\#`, "%", `\%`, "_", `\_`,
		"^", `\textasciicircum{}`, "~", `\textasciitilde{}`, "<", `\textless{}`, ">", `\textgreater{}`, "|", `\textbar{}`,
		"[", "{[}", "*", "{*}", "--", "-{}-", // after \\, the first two would be its arguments
		"±", `$\pm$`, "ε", `$\varepsilon$`, placeholder, "--",
	).Replace
	for _, note := range t.Notes {
		fmt.Fprintln(w, "%", Printable(note))
	}
	fmt.Fprintf(w, "\\begin{tabular}{%s}\n\\toprule\n", strings.Join(t.alignments("l", "r"), ""))
	for i, line := range t.formatLines(escape, `\textbf{%s}`) {
		if fmt.Fprintf(w, "%s \\\\\n", strings.Join(line, " & ")); i == 0 {
			fmt.Fprintln(w, `\midrule`)
		}
	}
	fmt.Fprint(w, "\\bottomrule\n\\end{tabular}\n")
}
