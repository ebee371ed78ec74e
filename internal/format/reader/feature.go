package reader

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

var errNotFinite = errors.New("but a number must be finite and fit in float32")

// A feature is an input column while it is being read. Whether it is numeric or categorical is known only after the last row.
type feature struct {
	name                  string
	isDeclaredCategorical bool            // in Options.Categorical
	listed                map[string]bool // the categories that are read verbatim

	numberCount, stringCount, emptyCount int
	firstNumberError, firstStringError   error // one is reported if the column mixes types
	values                               StringColumn

	exact      []float64 // the value of each row so far; nil once float32 is known to suffice
	firstValue float64
	needsExact bool
}

func (o Options) newFeature(name string, declared bool) *feature {
	f := &feature{name: name, isDeclaredCategorical: declared, needsExact: o.KeepExact}
	f.listed = o.newListedSet(FindCategories(o.ListedCategories, name))
	if !declared && (o.KeepExact || !o.Fitted) {
		f.exact = []float64{}
	}
	return f
}

// recordExact keeps a cell in float64, until the column's range shows that float32 resolves its variation.
func (f *feature) recordExact(v float64) {
	const maxRelativeRange = 0.25
	if f.firstValue == 0 && !math.IsNaN(v) {
		f.firstValue = v
	}
	if f.exact = append(f.exact, v); !f.needsExact && (v == 0 || math.Abs(v-f.firstValue) > maxRelativeRange*math.Abs(f.firstValue)) {
		f.exact = nil
	}
}

// parseCell returns a number, the index of a category, or NaN for a missing value.
func (f *feature) parseCell(t *table, r row, j int) (float64, error) {
	var parseErr error
	if code, ok := f.values.index[r.cells[j]]; ok {
		f.stringCount++
		return float64(code), nil
	} else if !f.isDeclaredCategorical && (r.cells[j] != "" || r.isNumeric(j)) {
		var v float64
		if v, parseErr = t.parseNumber(r, j); parseErr == nil {
			if f.numberCount++; f.numberCount == 1 {
				f.firstNumberError = t.newCellError(r.line, j, "holds the number %.40s among strings; if it is a category, add data.categories: {%s: []}", r.text(j), f.name)
			}
			if IsNonFinite(float32(v)) {
				return 0, t.newCellError(r.line, j, "holds %.40s, %v", r.text(j), errNotFinite)
			}
			return v, nil
		}
	}
	text := r.text(j)
	if isMissing(text) && !f.listed[normalizeNFC(text)] {
		f.emptyCount++
		return math.NaN(), nil
	}
	if f.stringCount++; f.stringCount == 1 && !f.isDeclaredCategorical {
		f.firstStringError = t.newCellError(r.line, j, "holds %.40q, %v; correct it", text, parseErr)
		if !t.HasFixedColumns {
			f.firstStringError = fmt.Errorf("%w, or if the column holds categories, add data.categories: {%s: []}", f.firstStringError, f.name)
		}
	}
	switch {
	case errors.Is(parseErr, errAmbiguous):
		return 0, t.newCellError(r.line, j, "holds %.40q, %v", text, parseErr)
	case len(f.values.Names) > MaxClasses:
		return 0, f.newIDError(t, f.stringCount)
	}
	return float64(f.values.intern(text)), nil
}

func (f *feature) newIDError(t *table, rowCount int) error {
	return fmt.Errorf("%s: column %q has %d distinct strings in %d rows, such as %.40q, so it looks like an id or a date; "+
		"drop it with data.exclude: [%[2]s], or keep it with data.categories: {%[2]s: []}",
		t.file.path, f.name, len(f.values.Names), rowCount, f.values.Names[0])
}

func (f *feature) finish(t *table) (Column, error) {
	c := Column{Name: f.name, IsCategorical: f.isDeclaredCategorical || f.stringCount > 0, EmptyCount: f.emptyCount, Exact: f.exact}
	if f.firstStringError != nil && (t.HasFixedColumns || f.numberCount >= f.stringCount) {
		return c, f.firstStringError
	} else if f.firstStringError != nil && f.firstNumberError != nil {
		return c, f.firstNumberError
	}
	counts := map[string]int{}
	for _, value := range f.values.Names {
		c.Values = append(c.Values, t.decimal.canonicalize(value, f.listed))
		counts[c.Values[len(c.Values)-1]]++
	}
	replacements, err := t.resolveSpellings(fmt.Sprintf("column %q", f.name), counts, NormalizeName, f.listed != nil)
	for i, value := range c.Values {
		c.Values[i] = cmp.Or(replacements[value], value)
	}
	return c, err
}

// maxCategories limits the distinct values of a string column that is not in Options.Categorical.
const maxCategories = 1000

const monthPattern = `(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)`

// datePattern matches a date or a time of day, in common formats or as parquetTable.convertInteger formats it.
var datePattern = regexp.MustCompile(`^(\pL+\.?,? )?(` + strings.Join([]string{
	`\d{4} ?[-/.年년] ?\d{1,2} ?[-/.月월] ?\d{1,2}`,                // 2024-01-31
	`\d{1,2}[-/.] ?\d{1,2}[-/.] ?(\d\d|\d{4})($|[ T,])`,        // 31.01.2024
	`\d{1,2}\pL{0,2}\.?[- /](de )?\pL{3,}\.?[- /,]+(de )?\d\d`, // 31 January 2024
	`\pL{3,}\.? \d{1,2}\pL{0,2},? \d{4}`,                       // January 31, 2024
	`(19|20)\d\d[-/年](0?[1-9]|1[0-2])月?$`,                      // 2024-01
	`(0?[1-9]|1[0-2])/(19|20)\d\d$`,                            // 01/2024
	`(\d{1,2}-)?` + monthPattern + `[a-z]*[- ](\d\d|\d{4})$`,   // Jan-24
	`\d{1,2}[- ]?` + monthPattern + `(\d\d|\d{4})?($|:)`,       // 31Jan2024, 31 Jan
	`(0[1-9]|1[0-2])/[0-3]\d$|[0-3]\d/(0[1-9]|1[0-2])$`,        // 01/31, 31/01
	`\d{4}-?W\d\d`, // 2024-W05-3
	`\d{8}T\d{4}`,  // 20240131T1200
	`\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?(?i:[ap]m))?$`, // 12:30
	`time -?\d+$|0x[0-9a-f]{24}$`,                  // a parquet timestamp, as int64 or int96
}, "|") + `)`)

// checkFeature rejects a column of ids or dates, unless the experiment declares how to read it.
func (t *table) checkFeature(j int, c Column, rowCount int) error {
	f := t.features[j]
	if f.isDeclaredCategorical || t.Tokens || t.Fitted {
		return nil
	}
	isNamedID := slices.ContainsFunc(t.splitWords(f.name), func(word string) bool { return strings.EqualFold(word, "id") })
	if !c.IsCategorical {
		if t.Features == nil && (isNamedID && t.hasOverTwoValues(j) || t.isRowNumber(j)) {
			return fmt.Errorf("%s: column %q looks like an id or a row number, from which a model can learn the order of the rows; "+
				"drop it with data.exclude: [%[2]s], or list it in data.features or data.categories", t.file.path, f.name)
		}
		return nil
	}
	values := slices.Compact(slices.Sorted(slices.Values(c.Values)))
	n := len(values)
	if n <= 5 && 4*n <= rowCount { // a few frequent values are categories, even if they resemble times, as 1:40 does
		return nil
	}
	if dates := slices.DeleteFunc(values, func(v string) bool { return !datePattern.MatchString(v) }); 2*len(dates) > n {
		return fmt.Errorf("%s: column %q holds dates or times, such as %.40q, which would each become a category; drop it with "+
			"data.exclude: [%[2]s], convert it to a number, or keep it with data.categories: {%[2]s: []}", t.file.path, f.name, dates[0])
	}
	if n > maxCategories || n > 20 && 4*n > rowCount || n > 5 && (n == rowCount || isNamedID) {
		return f.newIDError(t, rowCount)
	}
	return nil
}

func (t *table) hasOverTwoValues(j int) bool {
	seen := map[float32]bool{}
	for _, b := range t.Blocks {
		for i := j; i < len(b.Floats) && len(seen) <= 2; i += len(t.features) {
			if !IsNonFinite(b.Floats[i]) {
				seen[b.Floats[i]] = true
			}
		}
	}
	return len(seen) > 2
}

// isRowNumber reports whether column j of the first file holds distinct integers that are consecutive in any order, or
// sorted and smaller than Unix times. If the name ends in "id", sorted values may repeat. A table's only feature is no row number.
func (t *table) isRowNumber(j int) bool {
	const minRowCount, minUnixTime = 30, 1e9
	f := t.features[j]
	mayRepeat := strings.HasSuffix(NormalizeName(f.name), "id")
	var cells []float64
	rowIndex := 0
	for _, b := range t.Blocks {
		for i := j; i < len(b.Floats) && b.Origin == t.Blocks[0].Origin; i, rowIndex = i+len(t.features), rowIndex+1 {
			v := float64(b.Floats[i])
			if f.exact != nil {
				v = f.exact[rowIndex]
			}
			if isRepeat := len(cells) > 0 && v == cells[len(cells)-1]; v != math.Trunc(v) || v < 0 || isRepeat && !mayRepeat {
				return false
			} else if !isRepeat {
				cells = append(cells, v)
			}
		}
	}
	if len(cells) < minRowCount || len(t.features) == 1 {
		return false
	}
	low, high, ascending := slices.Min(cells), slices.Max(cells), slices.IsSorted(cells)
	if slices.Reverse(cells); high < minUnixTime && (ascending || slices.IsSorted(cells)) {
		return true
	}
	return high-low == float64(len(cells)-1) && len(slices.Compact(slices.Sorted(slices.Values(cells)))) == len(cells)
}
