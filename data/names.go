package data

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// compareIDs puts numbers first, by value, and then other names as strings.
func compareIDs(a, b string) int { return cmp.Or(compareNumbers(a, b), cmp.Compare(a, b)) }

// compareNames is like compareIDs, but letter case only breaks ties, so it cannot change how classes are numbered.
func compareNames(a, b string) int {
	return cmp.Or(compareNumbers(a, b), cmp.Compare(strings.ToLower(a), strings.ToLower(b)), cmp.Compare(a, b))
}

func compareNumbers(a, b string) int {
	value := func(name string) float64 {
		if v, ok := dataset.ParseNumber(name); ok {
			return v
		}
		return math.Inf(1)
	}
	return cmp.Compare(value(a), value(b))
}

// A nameIndex finds a name in a list: verbatim, or else as an equal number or boolean, or else, if normalized is not
// nil, by its normalized name.
type nameIndex struct {
	names                         []string
	verbatim, numeric, normalized map[string]int
}

// normalizeLiteral maps equal numbers to one string, and equal booleans too, since each file format has its own
// letter case for them.
func normalizeLiteral(name string) string {
	if strings.EqualFold(name, "true") || strings.EqualFold(name, "false") {
		return strings.ToLower(name)
	}
	return dataset.CanonicalName(name)
}

func newNameIndex(names []string) nameIndex {
	l := nameIndex{names: names, verbatim: map[string]int{}, numeric: map[string]int{}}
	for i, name := range names {
		l.verbatim[norm.NFC.String(name)], l.numeric[normalizeLiteral(name)] = i, i
	}
	return l
}

// newRecipeIndex returns an index that normalizes names if the recipe does.
func newRecipeIndex(r *Recipe, names []string) nameIndex {
	l := newNameIndex(names)
	if r.IsLegacy() || r.Columns.Spelling == "normalized" {
		l.normalized = map[string]int{}
		for i, name := range names {
			l.normalized[reader.NormalizeName(name)] = i
		}
	}
	return l
}

func (l nameIndex) find(name string) (int, bool) {
	i, ok := l.verbatim[norm.NFC.String(name)]
	if !ok {
		i, ok = l.numeric[normalizeLiteral(name)]
	}
	if !ok && len(l.normalized) == len(l.names) {
		i, ok = l.normalized[reader.NormalizeName(name)]
	}
	return i, ok
}

func (l nameIndex) contains(name string) bool {
	_, ok := l.find(name)
	return ok
}

func (l nameIndex) findClass(label string) (int, error) {
	if class, ok := l.find(label); ok {
		return class, nil
	}
	return 0, fmt.Errorf("the label %q is not one of %s", label, formatNames(l.names))
}

// formatNames formats names for a message.
func formatNames(names []string) string {
	const maximum = 12
	quoted := make([]string, min(len(names), maximum))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%.40q", names[i])
		if _, ok := dataset.ParseNumber(names[i]); ok {
			quoted[i] = names[i]
		}
	}
	if len(names) > maximum {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-maximum)
	}
	return strings.Join(quoted, ", ")
}
