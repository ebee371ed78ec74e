package data

import (
	"fmt"
	"math"
	"slices"

	"github.com/starling/starling/internal/format/reader"
)

// maxRoundingError is the largest allowed float32 rounding error, as a fraction of a column's standard deviation.
// Beyond it, a float64 offset is subtracted first.
const maxRoundingError = 0.01

// exceedsFloat32Precision reports whether float32 cannot resolve a standard deviation around a mean.
func exceedsFloat32Precision(mean, std float64) bool {
	return math.Abs(mean)*0x1p-24 > maxRoundingError*std
}

func measureRoundingError(v float64) float64 { return math.Abs(float64(float32(v)) - v) }

// needsExactCells reports whether an offset is known to be needed before the table is read.
func (l *loader) needsExactCells() bool {
	if l.req.Saved != nil {
		return hasOffsets(&l.recipe)
	}
	for i, mean := range l.Mean {
		if exceedsFloat32Precision(mean, l.Std[i]) {
			return true
		}
	}
	return false
}

func hasOffsets(r *Recipe) bool {
	return slices.ContainsFunc(r.Features, func(f Feature) bool { return f.Offset != 0 })
}

// fitOffset returns the offset of numeric column j, which is at inputIndex in an input, or 0 if it needs none.
func (l *loader) fitOffset(j, inputIndex int, training []int) float64 {
	exact := l.raw.Columns[j].Exact
	if l.Mean != nil {
		i := min(inputIndex, len(l.Mean)-1)
		if (len(l.Mean) == 1 || len(l.Mean) >= len(l.raw.Columns)) && exceedsFloat32Precision(l.Mean[i], l.Std[i]) {
			return l.Mean[i]
		}
		return 0
	} else if exact == nil || l.req.NoFit || l.Scale != "" && l.Scale != "feature" {
		return 0
	}
	starts := make([]int, len(l.parts))
	for k, p := range l.parts[:len(l.parts)-1] {
		starts[k+1] = starts[k] + p.Len
	}
	var roundingError float64
	mean, std := computeMoments(training, func(row int) float64 {
		v := exact[starts[row>>32]+int(uint32(row))]
		if e := measureRoundingError(v); e > roundingError { // false for NaN
			roundingError = e
		}
		return v
	})
	if std > 0 && roundingError > maxRoundingError*std {
		return mean
	}
	return 0
}

// subtractOffset rewrites column j from its float64 cells.
func (s *store) subtractOffset(j int, exact []float64, offset float64) {
	if offset == 0 {
		return
	}
	for _, p := range s.parts {
		for i, v := range exact[:p.Len] {
			p.Floats[i*p.width+j] = float32(v - offset)
		}
		exact = exact[p.Len:]
	}
}

// needsExactArrays reports whether offsets may have to be subtracted from arrays before they are rounded to float32.
func (l *loader) needsExactArrays() bool {
	if l.req.Saved != nil {
		return l.recipe.Offsets != nil
	}
	return slices.Contains([]string{"feature", "channel", "image"}, l.Scale) || l.needsExactCells()
}

// fitArrayOffsets subtracts the mean of each group whose variation float32 would lose.
func (l *loader) fitArrayOffsets(training []int, groups grouping) error {
	if l.raw.Kind != reader.Numbers || l.raw.Scaled {
		return nil
	}
	offsets := make([]float64, groups.count)
	if l.Mean != nil {
		l.Mean = slices.Clone(l.Mean)
		for i, mean := range l.Mean {
			if exceedsFloat32Precision(mean, l.Std[i]) {
				offsets[i], l.Mean[i] = mean, 0
			}
		}
	} else if !l.req.NoFit && slices.ContainsFunc(l.parts, func(p part) bool { return p.Exact != nil }) {
		l.findOffsets(offsets, training, groups)
	}
	if slices.ContainsFunc(offsets, isNonzero) {
		for j := range l.width {
			l.recipe.Offsets = append(l.recipe.Offsets, offsets[groups.find(j, l.width)])
		}
	}
	return l.subtractOffsets(l.recipe.Offsets)
}

func (s *store) findOffsets(offsets []float64, training []int, groups grouping) {
	all, roundingErrors := make([]moments, groups.count), make([]float64, groups.count)
	for _, row := range training {
		p, i := s.resolveRow(row)
		for j := 0; j < s.width && p.Floats != nil; j++ {
			v, group := p.getExact(i*s.width+j), groups.find(j, s.width)
			addMoments(&all[group], v)
			roundingErrors[group] = max(roundingErrors[group], measureRoundingError(v))
		}
	}
	for group := range all {
		if mean, std := all[group].compute(); std > 0 && roundingErrors[group] > maxRoundingError*std {
			offsets[group] = mean
		}
	}
}

func (p *part) getExact(index int) float64 {
	if p.Exact != nil && !math.IsNaN(p.Exact[index]) {
		return p.Exact[index]
	}
	return float64(p.Floats[index])
}

// subtractOffsets subtracts an offset from each element of an input, unless offsets is nil, and frees the float64 values.
func (s *store) subtractOffsets(offsets []float64) error {
	for _, p := range s.parts {
		if offsets != nil && p.Floats == nil {
			return fmt.Errorf("%s: the inputs have 8 bits, but others need float64 precision; store all as float64", p.Origin)
		}
		for i := 0; i < len(p.Floats) && offsets != nil; i++ {
			p.Floats[i] = float32(p.getExact(i) - offsets[i%len(offsets)])
		}
		p.Exact = nil
	}
	return nil
}
