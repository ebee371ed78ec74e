package data

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// whiteLabel is the foreground of a black and white mask, and by convention the unlabeled pixels of a mask of class indices.
const whiteLabel = 255

// findLabelShape returns the shape of a label that has a value for each position, or nil for any other.
func (l *loader) findLabelShape() []int {
	first := l.parts[0]
	shape := first.LabelShape
	if shape == nil {
		shape = []int{first.TargetCount()}
	}
	switch {
	case first.TargetCount() < 2 || l.req.Labels == SurvivalLabels || len(l.raw.LabelColumns) > 1:
		return nil
	case first.Mask != nil || l.raw.HasPositions || len(shape) > 1 && l.req.Labels != ClassLabels:
		return shape
	case l.req.Labels != ClassLabels:
		return nil
	}
	// A vector of zeros and ones is a one-hot label, unless it is not one-hot and the input has as many positions.
	isAligned := slices.Contains(first.Shape, first.TargetCount()) && (l.req.Tokens || len(first.Shape) > 1)
	for _, p := range l.parts {
		for y := range slices.Chunk(p.Y, first.TargetCount()) {
			hasIndex := slices.ContainsFunc(y, func(v float64) bool { return v >= 2 || v == IgnoredLabel })
			if _, isOneHot := findOneHot(y); !isOneHot && (hasIndex || isAligned) {
				return shape
			}
		}
	}
	return nil
}

// conformMasks checks that every label has the given shape, and stores labels of classes as masks.
func (s *store) conformMasks(m LabelMap) error {
	for _, p := range s.parts {
		switch {
		case p.TargetCount() != dataset.CountElements(m.Shape) || p.LabelShape != nil && !slices.Equal(squeezeShape(p.LabelShape), squeezeShape(m.Shape)):
			return fmt.Errorf("%s: a label has shape %v; expected %v", p.Origin, p.LabelShape, m.Shape)
		case m.Kind == RealLabels && p.Mask != nil:
			return fmt.Errorf("%s: masks hold classes, but the loss needs real values; use a loss such as dice-cross-entropy", p.Origin)
		case m.Kind != RealLabels && p.Mask == nil:
			labels := make([]float32, len(p.Y))
			for i, y := range p.Y {
				labels[i] = float32(y)
			}
			p.Y, p.Mask, p.LabelShape = nil, reader.NewValues(labels), m.Shape
		}
	}
	return nil
}

func squeezeShape(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(length int) bool { return length == 1 })
}

// findMaskLabels returns the labels that the files declare, or else those that the masks hold, sorted.
func (l *loader) findMaskLabels() ([]string, error) {
	m, found := &l.recipe.Labels, map[float32]bool{}
	mask := make([]float32, m.Targets)
	for _, p := range l.parts {
		for i := range p.Len {
			p.Mask.Read(mask, i)
			for _, v := range slices.Compact(mask) {
				if found[v] = true; v != float32(math.Trunc(float64(v))) || v >= reader.MaxClasses {
					return nil, fmt.Errorf("%s: the label holds %v, but a class is an integer below %d; to predict values, use train.loss: mse", p.Locate(i), v, reader.MaxClasses)
				} else if v < 0 && m.Kind == ClassLabels && v != IgnoredLabel && (l.IgnoreLabel == nil || v != float32(*l.IgnoreLabel)) {
					return nil, fmt.Errorf("%s: the label holds %v; mark unlabeled positions with %d, or set data.ignore_label: %[2]v", p.Locate(i), v, IgnoredLabel)
				}
			}
		}
	}
	delete(found, IgnoredLabel)
	values := slices.Sorted(maps.Keys(found))
	if m.Ignored = l.IgnoreLabel; m.Ignored == nil && l.Classes == nil && l.PositiveLabel == "" && !l.isPrivate() && l.hasVoidLabel(values) {
		m.Ignored = new(whiteLabel)
		l.req.warnf("the mask value %d is ignored, since the others are class indices; list it in data.classes to make it a class", whiteLabel)
	}
	var names []string
	for _, v := range values {
		if m.Ignored == nil || v != float32(*m.Ignored) {
			names = append(names, dataset.FormatNumber(float64(v)))
		}
	}
	if l.hasNamedClasses() {
		return slices.Clone(l.raw.Classes), nil
	} else if names == nil {
		return nil, fmt.Errorf("%s: every position has the ignored label", l.parts[0].Origin)
	}
	return names, nil
}

// hasVoidLabel reports whether the sorted values of masks are small class indices, followed by 255.
func (l *loader) hasVoidLabel(values []float32) bool {
	n := len(values)
	return !l.req.Tokens && l.req.Classes <= whiteLabel && n > 2 && values[n-1] == whiteLabel && values[n-2] < float32(min(4*n, 200))
}

// hasGrayLevels reports whether masks hold gray levels, such as 0 and 255 or 0, 128 and 255, and not class indices.
func (l *loader) hasGrayLevels() bool {
	m := l.recipe.Labels
	return len(m.Shape) > 1 && m.Names[len(m.Names)-1] == dataset.FormatNumber(whiteLabel) && len(m.Names) < whiteLabel/2 && l.req.Classes <= whiteLabel
}

// encodeMask replaces each label of the part's masks by its class. It sets p.y to the class of each example, for
// stratification and label skew: its most frequent class other than 0, the background, or 0 if it has no other.
func (p *part) encodeMask(r *Recipe, declared []string, names, keep nameIndex) error {
	m, classes := r.Labels, map[float32]float32{IgnoredLabel: IgnoredLabel}
	if m.Ignored != nil {
		classes[float32(*m.Ignored)] = IgnoredLabel
	}
	encode := func(label float32) (float32, error) {
		if class, ok := classes[label]; ok {
			return class, nil
		}
		name := dataset.FormatNumber(float64(label))
		if i := int(label); float32(i) == label && i >= 0 && i < len(declared) {
			name = declared[i]
		}
		class, err := classOf(r, name, names, keep)
		if class < 0 {
			class = IgnoredLabel
		}
		classes[label] = float32(class)
		return float32(class), err
	}
	encoded, counts := make([]float32, p.Len*m.Targets), map[float32]int{}
	p.y = make([]float32, p.Len)
	for i := range p.Len {
		mask := encoded[i*m.Targets:][:m.Targets]
		p.Mask.Read(mask, i)
		clear(counts)
		for start, end := 0, 0; start < len(mask); start = end { // one lookup for each run of equal labels
			label := mask[start]
			class, err := encode(label)
			if err != nil {
				return fmt.Errorf("%s: %w", p.Locate(i), err)
			}
			for ; end < len(mask) && mask[end] == label; end++ {
				mask[end] = class
			}
			if class > 0 {
				if counts[class] += end - start; counts[class] > counts[p.y[i]] {
					p.y[i] = class
				}
			}
		}
	}
	p.Mask = reader.NewValues(encoded)
	return nil
}
