package data

import (
	"cmp"
	"math"
	"slices"

	"github.com/starling/starling/internal/format/reader"
)

// A grouping divides the elements of an input into groups that are scaled alike: contiguous ones, or else interleaved ones.
type grouping struct {
	count       int
	interleaved bool
}

// find returns the group of the element at index, in an input of the given width.
func (g grouping) find(index, width int) int {
	if g.interleaved {
		return index % g.count
	}
	return index / (width / g.count)
}

// findGrouping returns the groups that data.scale or data.mean specifies.
func (l *loader) findGrouping() (grouping, error) {
	width := l.getScaledWidth()
	shape, count, axis := l.recipe.GetResizedShape(), len(l.Mean), l.channelAxis
	first, last := grouping{shape[0], false}, grouping{shape[len(shape)-1], true}
	switch {
	case l.Scale == "feature":
		return grouping{count: width}, nil
	case l.Scale == "channel" && len(shape) < 2:
		return first, newKeyError("scale", "is channel, but inputs of shape %v have no channels; set data.shape, or use feature", shape)
	case l.Scale != "channel" && (count <= 1 || count == width):
		return grouping{count: max(count, 1)}, nil
	}
	fitsFirst, fitsLast := axis != "last" && (count == 0 || count == first.count), axis != "first" && (count == 0 || count == last.count)
	switch {
	case fitsFirst && fitsLast:
		return first, newKeyError("channel_axis", "must say which axis of shape %v holds the channels: first, as in [channels, steps], or last, as in [steps, channels]", shape)
	case fitsFirst:
		return first, nil
	case fitsLast:
		return last, nil
	}
	return first, newKeyError("mean", "has %d values; inputs of shape %v need one, or one for each channel or feature", count, shape)
}

// fitScaling chooses the scaling, fits it on the training rows and applies it.
func (l *loader) fitScaling(training []int) error {
	if l.req.Tokens {
		return nil
	} else if l.req.NoFit && (l.Scale == "feature" || l.Scale == "channel") {
		return newKeyError("scale", "is %s, which is fitted on clients' data, and this run forbids that; give data.mean and data.std", l.Scale)
	}
	s := &l.recipe.Scaling
	groups, err := l.findGrouping()
	if err == nil && l.resizer == nil {
		err = l.fitArrayOffsets(training, groups)
	}
	if err == nil {
		s.Pixels, err = l.findPixelMax(training)
	}
	if err != nil {
		return err
	}
	switch s.Rule = l.Scale; {
	case l.Mean != nil:
		s.Rule = "fixed"
	case s.Rule != "":
	case l.raw.Scaled && l.PixelMax == 0:
		s.Pixels = 0
	case s.Pixels > 1:
		if s.Rule = "unit"; l.raw.Kind != reader.Pixels && l.PixelMax == 0 {
			l.req.warnf("the inputs look like pixels from 0 to 255, so they are divided by 255; data.scale: none keeps them")
		}
	case l.raw.Kind == reader.Table && s.Pixels == 0:
		s.Rule, groups = "feature", grouping{count: l.getScaledWidth()}
	}
	s.RangeUnknown = l.isPrivate() && s.Pixels == 0 && s.Rule != "none" && len(l.recipe.Shape) > 1 && !l.raw.Scaled
	if l.Mean == nil {
		l.Scale = s.Rule
	}
	pixelMax := cmp.Or(s.Pixels, 1)
	switch s.Rule {
	case "unit", "symmetric":
		if s.Pixels == 0 {
			return newKeyError("scale", "is %s, which needs pixels in 0..1 or 0..255, but these inputs are already scaled; use none, or set data.pixel_max", s.Rule)
		} else if s.Rule == "symmetric" {
			s.Mean, s.Std = []float32{0.5}, []float32{0.5}
		}
	case "fixed":
		for i := range l.Mean {
			s.Mean, s.Std = append(s.Mean, float32(l.Mean[i])), append(s.Std, float32(l.Std[i]))
		}
	case "feature", "channel":
		l.setAffine(scalingAffine(*s, pixelMax))
		l.standardize(training, groups)
	}
	for j := groups.count; groups.interleaved && j < l.width; j++ { // an affine has no interleaved groups
		s.Mean, s.Std = append(s.Mean, s.Mean[j-groups.count]), append(s.Std, s.Std[j-groups.count])
	}
	l.setAffine(scalingAffine(*s, pixelMax))
	return nil
}

// standardize fits a mean and a standard deviation for each group.
func (l *loader) standardize(training []int, groups grouping) {
	width := l.getScaledWidth()
	all, runLength := make([]moments, groups.count), width/groups.count
	if groups.interleaved {
		runLength = 1
	}
	firstInput, schema := *l.store, Schema{Shape: []int{width}, Targets: l.recipe.Schema().Targets}
	firstInput.inputs = nil
	for x := range readBatches(firstInput.newSet(training, nil), schema) {
		for ; len(x) > 0; x = x[groups.count*runLength:] {
			for c := range all {
				addMoments(&all[c], x[c*runLength:][:runLength]...)
			}
		}
	}
	s := &l.recipe.Scaling
	s.Mean, s.Std = make([]float32, groups.count), make([]float32, groups.count)
	for c := range all {
		s.Mean[c], s.Std[c] = all[c].computeScaling()
	}
	for _, c := range l.columns { // standardizing would make a rare category's value very large
		for j := c.offset; j < c.offset+c.categoryCount && groups.count == l.width; j++ {
			s.Mean[j], s.Std[j] = 0, 1
		}
	}
}

// moments accumulates sums relative to the first value, which avoids cancellation when the mean is large.
type moments struct{ n, origin, sum, squares float64 }

func addMoments[T float32 | float64](m *moments, x ...T) {
	if m.n == 0 {
		m.origin = float64(x[0])
	}
	for _, v := range x {
		d := float64(v) - m.origin
		m.sum, m.squares = m.sum+d, m.squares+float64(d*d)
	}
	m.n += float64(len(x))
}

func (m *moments) compute() (mean, std float64) {
	shift := m.sum / max(m.n, 1)
	return m.origin + shift, math.Sqrt(max(0, m.squares/max(m.n, 1)-float64(shift*shift)))
}

// computeScaling returns the mean and the standard deviation. That of a constant is 1, so that the constant scales to 0.
func (m *moments) computeScaling() (mean, std float32) {
	exactMean, exactStd := m.compute()
	return float32(exactMean), cmp.Or(float32(exactStd), 1)
}

// computeMoments returns the mean and standard deviation of the rows' values that are not NaN, by
// Welford's algorithm. It rounds differently from moments, so exchanging the two would change seeded results.
func computeMoments(rows []int, getValue func(row int) float64) (mean, std float64) {
	var count, squares float64
	for _, row := range rows {
		if v := getValue(row); !math.IsNaN(v) {
			count++
			delta := v - mean
			mean += delta / count
			squares += float64(delta * (v - mean))
		}
	}
	return mean, math.Sqrt(squares / max(count, 1))
}

// fitTargetScaling standardizes a table's regression targets on the training rows, unless data.scale is none.
func (l *loader) fitTargetScaling(training []int) {
	scaling := &l.recipe.Labels.Scaling
	switch {
	case l.req.Labels != RealLabels:
		return
	case l.Scale == "none" || l.recipe.Labels.Shape != nil:
	case l.raw.TargetStd != nil:
		*scaling = TargetScaling{Mean: l.raw.TargetMean, Std: l.raw.TargetStd}
	case l.raw.Kind == reader.Table && !l.req.NoFit:
		for j := range l.targets {
			mean, std := computeMoments(training, func(row int) float64 {
				p, i := l.resolveRow(row)
				return p.Y[i*l.targets+j]
			})
			scaling.Mean, scaling.Std = append(scaling.Mean, mean), append(scaling.Std, cmp.Or(std, 1))
		}
	}
	l.scaleTargets(*scaling)
	const large = 100 // usual learning rates diverge on such unscaled targets, as on prices
	var maximum float32
	for _, p := range l.parts {
		maximum = max(maximum, slices.Max(p.y), -slices.Min(p.y))
	}
	if scaling.Std == nil && maximum > large {
		l.req.warnf("labels reach %.3g in size, and are not scaled; if training diverges, give them in larger units", maximum)
	}
}

// scaleTargets standardizes the float64 targets, before they are rounded to float32.
func (s *store) scaleTargets(scaling TargetScaling) {
	if scaling.Std == nil {
		return
	}
	for _, p := range s.parts {
		for i, y := range p.Y {
			p.y[i] = float32((y - scaling.Mean[i%s.targets]) / scaling.Std[i%s.targets])
		}
	}
}
