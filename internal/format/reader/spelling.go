package reader

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/clipperhouse/uax29/v2/graphemes"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"
)

// NormalizeName returns the form in which names are compared. It ignores letter case, spaces around words, a final period,
// character width and Unicode composition.
func NormalizeName(name string) string {
	return strings.ToLower(strings.Join(strings.Fields(strings.TrimSuffix(width.Fold.String(normalizeNFC(name)), ".")), " "))
}

// normalizeNFC trims a name and converts it to Unicode NFC.
func normalizeNFC(name string) string { return norm.NFC.String(strings.TrimSpace(name)) }

// newListedSet returns the values that are read verbatim, or nil if there are none.
func (o Options) newListedSet(values []string) map[string]bool {
	if len(values) == 0 || o.Legacy {
		return nil
	}
	set := map[string]bool{}
	for _, value := range values {
		set[normalizeNFC(value)] = true
	}
	return set
}

var integerAsFloat = regexp.MustCompile(`^(-?\d+)\.0+$`)

// unifyIDs merges the spelling variants of each client or group id. The id 1.0, as pandas writes an integer column with
// missing values, is 1.
func (t *table) unifyIDs(subject string, getColumn func(*Block) *StringColumn) error {
	counts, normalize := t.mapNames(getColumn, normalizeNFC), NormalizeName
	if !t.Legacy {
		normalize = func(id string) string { return NormalizeName(decimalSeparator('.').canonicalize(id, nil)) }
		counts = t.mapNames(getColumn, func(id string) string {
			// Under NoFit, an id must not depend on which others occur.
			if t.NoFit && t.Spelling == "normalized" {
				return normalize(id)
			} else if match := integerAsFloat.FindStringSubmatch(id); match != nil && t.Spelling != "exact" && (t.NoFit || counts[match[1]] > 0) {
				return match[1]
			}
			return id
		})
	}
	return t.mergeSpellings(subject, getColumn, counts, normalize, false)
}

// unifyLabels merges the spelling variants of each label. The labels of next-character prediction are unchanged.
func (t *table) unifyLabels() error {
	hasLongLabel := slices.ContainsFunc(t.Blocks, func(b *Block) bool {
		return slices.ContainsFunc(b.Label.Names, func(name string) bool { return graphemes.FromString(name).First() != name })
	})
	if t.isText && (t.Legacy || !hasLongLabel) {
		return nil
	}
	getColumn := func(b *Block) *StringColumn { return &b.Label }
	counts := t.mapNames(getColumn, func(label string) string { return t.decimal.canonicalize(label, t.listedLabels) })
	return t.mergeSpellings("label", getColumn, counts, NormalizeName, t.listedLabels != nil)
}

// mapNames replaces each name by convert(name), and returns the row count of each result.
func (t *table) mapNames(getColumn func(*Block) *StringColumn, convert func(string) string) map[string]int {
	counts := map[string]int{}
	for _, b := range t.Blocks {
		column := getColumn(b)
		rowCounts := make([]int, len(column.Names))
		for _, code := range column.Codes {
			rowCounts[code]++
		}
		for code, name := range column.Names {
			column.Names[code] = convert(name)
			counts[column.Names[code]] += rowCounts[code]
		}
	}
	return counts
}

func (t *table) mergeSpellings(subject string, getColumn func(*Block) *StringColumn, counts map[string]int, normalize func(string) string, listed bool) error {
	replacements, err := t.resolveSpellings("the "+subject+" column", counts, normalize, listed)
	t.mapNames(getColumn, func(name string) string { return cmp.Or(replacements[name], name) })
	return err
}

// resolveSpellings applies Options.Spelling to a column's values, and returns the replacement of each that is merged.
func (t *table) resolveSpellings(subject string, counts map[string]int, normalize func(string) string, listed bool) (map[string]string, error) {
	if listed || t.Spelling == "exact" {
		return nil, nil
	}
	replacements := findReplacements(counts, normalize)
	if t.Spelling == "normalized" || t.Legacy {
		return replacements, nil
	}
	// The letter case of a boolean depends on the program that wrote the file: TRUE in Excel, True in pandas.
	conflicts := slices.DeleteFunc(slices.Collect(maps.Keys(replacements)), func(name string) bool { return normalize(name) == "true" || normalize(name) == "false" })
	if len(conflicts) == 0 {
		return replacements, nil
	} else if t.Fitted {
		return nil, nil
	}
	name := slices.Min(conflicts)
	return nil, fmt.Errorf("%s: %s holds %q and %q, which differ only in letter case or spelling; set data.spelling to normalized "+
		"if they are one value, or to exact if they are two (or list them in data.classes or data.categories)", t.file.path, subject, name, replacements[name])
}

// findReplacements maps each less frequent spelling of a name to the most frequent. An alphabet in both cases is not merged.
func findReplacements(counts map[string]int, normalize func(string) string) map[string]string {
	mostFrequent, replacements, letterCount := map[string]string{}, map[string]string{}, 0
	for name, n := range counts {
		if other, ok := mostFrequent[normalize(name)]; !ok || n > counts[other] || n == counts[other] && name < other {
			mostFrequent[normalize(name)] = name
		}
	}
	for name := range counts {
		if spelling := mostFrequent[normalize(name)]; spelling != name {
			if replacements[name] = spelling; len(name) == 1 {
				letterCount++
			}
		}
	}
	if letterCount > 10 {
		return nil
	}
	return replacements
}
