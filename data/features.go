package data

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/format/reader"
)

// A column maps a table's cells to elements of an input.
type column struct {
	offset, categoryCount int
	fill                  float32
	categoryIndices       []int32 // of each raw value, or -1 if it is unknown; nil for a numeric column
}

func encodeCells(x, cells []float32, columns []column) {
	for j, v := range cells {
		switch c := &columns[j]; {
		case c.categoryIndices != nil:
			clear(x[c.offset:][:c.categoryCount])
			if !reader.IsNonFinite(v) && c.categoryIndices[int(v)] >= 0 {
				x[c.offset+int(c.categoryIndices[int(v)])] = 1
			}
		case reader.IsNonFinite(v):
			x[c.offset] = c.fill
		default:
			x[c.offset] = v
		}
	}
}

func (s *store) setColumns(r *Recipe, c *reader.RawDataset) error {
	hasEmptyCells := slices.ContainsFunc(s.parts, func(p part) bool { return !kernel.IsFinite(p.Floats) })
	columns, at, plain := make([]column, len(c.Columns)), 0, !hasEmptyCells
	for j, found := range c.Columns {
		f := Feature{}
		if r.Features != nil {
			f = r.Features[j]
		} else if found.IsCategorical || !plain {
			return fmt.Errorf("%s: the model was not trained on a table, so every cell must hold a number", s.parts[0].Origin)
		}
		if found.Exact != nil { // fitFeatures has already subtracted the offset otherwise
			s.subtractOffset(j, found.Exact, f.Offset)
			c.Columns[j].Exact = nil
		}
		columns[j] = column{offset: at, categoryCount: len(f.Categories), fill: f.Fill}
		if at++; f.Categories == nil {
			continue
		}
		at, plain, columns[j].categoryIndices = at+len(f.Categories)-1, false, make([]int32, len(found.Values))
		categories := newRecipeIndex(r, f.Categories)
		for code, value := range found.Values {
			index, ok := categories.find(value)
			if columns[j].categoryIndices[code] = int32(index); !ok {
				columns[j].categoryIndices[code] = -1
			}
		}
	}
	if !plain {
		s.columns = columns
	}
	return nil
}

// fitFeatures finds each column's categories, or the value for its empty cells.
func (l *loader) fitFeatures(training []int) (err error) {
	if l.raw.Kind != reader.Table {
		return nil
	}
	width, cells := 0, make([]float32, 0, len(training))
	var filled []string
	remainingMean := slices.Clone(l.Mean) // what fitScaling subtracts after the offsets
	for j, c := range l.raw.Columns {
		cells = cells[:0]
		f := &l.recipe.Features[j]
		if c.IsCategorical {
			if err := l.fitCategories(f, c, l.appendCells(cells, j, training)); err != nil {
				return err
			}
			width += len(f.Categories)
			continue
		}
		if c.EmptyCount > 0 && l.Missing != "drop" {
			filled = append(filled, c.Name)
		}
		if f.Offset = l.fitOffset(j, width, training); f.Offset != 0 && l.Mean != nil {
			remainingMean[min(width, len(l.Mean)-1)] = 0
		}
		l.subtractOffset(j, c.Exact, f.Offset)
		l.raw.Columns[j].Exact = nil
		if f.Fill, err = l.fitFill(j, c, training, cells); err != nil {
			return err
		} else if l.Missing == "zero" {
			f.Fill -= float32(f.Offset)
		}
		width++
	}
	l.Mean = remainingMean
	if filled != nil {
		l.req.warnf("empty cells in %s are filled with the %s; data.missing changes that", formatNames(filled), l.Missing)
	}
	if width == 0 {
		return newKeyError("features", "are all empty in the training data")
	}
	if l.Shape == nil {
		l.recipe.Shape = []int{width}
	} else if !haveSameSize(l.Shape, []int{width}) {
		return newKeyError("shape", "is %v, but with their categories the features have %d elements", l.Shape, width)
	}
	return nil
}

// appendCells appends the cells of a column that are not empty.
func (s *store) appendCells(dst []float32, j int, rows []int) []float32 {
	for _, row := range rows {
		if p, i := s.resolveRow(row); !reader.IsNonFinite(p.Floats[i*p.width+j]) {
			dst = append(dst, p.Floats[i*p.width+j])
		}
	}
	return dst
}

// checkUnknownCategories rejects a column whose cells in one of the sets are mostly outside its categories, since they
// would all be read as zeros. It counts the rows of a column with fewer.
func (s *store) checkUnknownCategories(r *Recipe, c *reader.RawDataset, req Request, forPrediction bool) error {
	minCount, advice := 1, "write them as in the training data"
	if !forPrediction { // a single row says nothing about a test set
		minCount, advice = 2, advice+", set data.spelling: normalized if only letter case or spacing differs, list them in data.categories, or leave the column out with data.exclude"
	}
	for j, column := range s.columns {
		if !slices.Contains(column.categoryIndices, -1) {
			continue
		}
		var sets [reader.Central + 1]struct {
			cellCount, unknownCount int
			firstRow                int
		}
		unknownCount, unknown := 0, make([]string, len(column.categoryIndices))
		for row := range s.allRows {
			p, i := s.resolveRow(row)
			cell, set := p.Floats[i*p.width+j], &sets[p.Role]
			if reader.IsNonFinite(cell) {
				continue
			}
			if set.cellCount++; column.categoryIndices[int(cell)] < 0 {
				unknownCount, unknown[int(cell)] = unknownCount+1, c.Columns[j].Values[int(cell)]
				if set.unknownCount++; set.unknownCount == 1 {
					set.firstRow = row
				}
			}
		}
		f, unknown := r.Features[j], slices.DeleteFunc(unknown, func(value string) bool { return value == "" })
		for _, set := range sets {
			if p, i := s.resolveRow(set.firstRow); 2*set.unknownCount > set.cellCount && set.unknownCount >= minCount && len(f.Categories) > 0 {
				return fmt.Errorf("%s: %d of %d values in column %q are unknown: it holds %s, but its categories are %s; %s",
					p.Locate(i), set.unknownCount, set.cellCount, f.Name, formatNames(unknown), formatNames(f.Categories), advice)
			}
		}
		if unknownCount > 0 {
			req.warnf("%d rows hold %s in column %q, outside its categories; they count as empty", unknownCount, formatNames(unknown), f.Name)
		}
	}
	return nil
}

func (l *loader) fitCategories(f *Feature, c reader.Column, cells []float32) error {
	if f.Categories = reader.FindCategories(l.Categories, c.Name); f.Categories != nil {
		return nil
	}
	if l.req.NoFit {
		return newKeyError("categories", "must list the values of column %q, since this run forbids finding them in clients' data", c.Name)
	}
	seen := make([]bool, len(c.Values))
	f.Categories = []string{}
	for _, code := range cells {
		if !seen[int(code)] {
			seen[int(code)], f.Categories = true, append(f.Categories, c.Values[int(code)])
		}
	}
	slices.SortFunc(f.Categories, compareNames)
	f.Categories = slices.Compact(f.Categories)
	return nil
}

// fitListFill finds the value for a null at each index of a numeric list, as for a table's empty cells.
func (l *loader) fitListFill(training []int) (err error) {
	if !l.raw.HasNulls || l.req.NoFit && l.Missing == "zero" {
		return nil
	}
	l.Missing = cmp.Or(l.Missing, "median")
	l.recipe.Columns.Missing = l.Missing
	if l.req.NoFit && l.Missing == "drop" {
		return nil
	}
	column, cells := reader.Column{Name: l.raw.InputColumns[0], EmptyCount: 1}, make([]float32, 0, len(training))
	l.recipe.ListFill = make([]float32, l.parts[0].width)
	for j := range l.recipe.ListFill {
		if l.recipe.ListFill[j], err = l.fitFill(j, column, training, cells); err != nil {
			return err
		}
	}
	if l.Missing != "drop" {
		l.req.warnf("nulls in the lists of %q are filled with the %s; data.missing changes that", column.Name, l.Missing)
	}
	return nil
}

// fillNulls replaces the nulls in lists of numbers.
func (s *store) fillNulls(r *Recipe, c *reader.RawDataset) error {
	if !c.HasNulls {
		return nil
	}
	for _, p := range s.parts {
		for i, v := range p.Floats {
			switch {
			case !reader.IsNonFinite(v):
			case r.ListFill != nil:
				p.Floats[i] = r.ListFill[i%p.width]
			case r.Columns.Missing == "zero" || p.dropped != nil && p.dropped[i/p.width]:
				p.Floats[i] = 0
			default:
				return fmt.Errorf("%s: a list holds a null, but the training data had none to fit a value for; replace it with a number", p.Locate(i/p.width))
			}
		}
	}
	return nil
}

// handleMissing drops or rejects the rows with an empty cell, as data.missing specifies.
func (s *store) handleMissing(r *Recipe, req Request) error {
	rule, dropped := r.Columns.Missing, 0
	if rule != "drop" && rule != "error" {
		return nil
	}
	for row := range s.allRows {
		p, i := s.resolveRow(row)
		if p.Floats == nil {
			break
		}
		if j := slices.IndexFunc(p.Floats[i*p.Width():][:p.Width()], reader.IsNonFinite); j >= 0 && rule == "error" {
			name := fmt.Sprint("element ", j+1)
			if j < len(r.Features) {
				name = fmt.Sprintf("column %q", r.Features[j].Name)
			}
			return fmt.Errorf("%s: %s is empty, and data.missing is error", p.Locate(i), name)
		} else if j >= 0 {
			p.drop(i)
			dropped++
		}
	}
	if dropped > 0 {
		req.warnf("%d rows with an empty cell are dropped", dropped)
	}
	return nil
}

// fitFill returns the value for the empty cells of column j.
func (l *loader) fitFill(j int, c reader.Column, training []int, cells []float32) (fill float32, err error) {
	const sample = 10000 // a column without missing values needs its fill only for later files
	if l.req.NoFit && c.EmptyCount > 0 && l.Missing != "zero" && l.Missing != "drop" {
		return 0, newKeyError("missing", "must be zero or drop: column %q has empty cells, and this run forbids fitting on clients' data", c.Name)
	}
	if l.req.NoFit || l.Missing == "zero" {
		return 0, nil
	}
	step := 1
	if c.EmptyCount == 0 {
		step += len(training) / sample
	}
	for i := 0; i < len(training); i += step {
		cells = l.appendCells(cells, j, training[i:i+1])
	}
	if n := len(cells); n > 0 && l.Missing == "mean" {
		var m moments
		addMoments(&m, cells...)
		fill, _ = m.computeScaling()
	} else if n > 0 {
		slices.Sort(cells)
		fill = cells[(n-1)/2]/2 + cells[n/2]/2
	}
	return fill, nil
}
