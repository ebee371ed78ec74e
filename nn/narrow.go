package nn

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// Narrow returns the result of m's optional method Narrow(fraction float64) (Model, error): the same network with
// that fraction of each hidden layer's units, whose tensors are leading blocks of m's. It is an error if no layer
// becomes narrower.
func Narrow(m Model, fraction float64) (Model, error) {
	n, ok := m.(interface{ Narrow(float64) (Model, error) })
	if !ok {
		return nil, errors.New("only mlp, cnn, resnet18 and layers have sub-models by width; give the narrower network itself")
	}
	narrowed, err := n.Narrow(fraction)
	if err == nil && reflect.DeepEqual(narrowed, m) {
		return nil, fmt.Errorf("%v has no effect, since no hidden linear or convolutional layer becomes narrower; lower it, or give the narrower network itself", fraction)
	}
	return narrowed, err
}

// NarrowWidth returns the fraction of a layer's width, rounded up to a multiple of groupCount.
func NarrowWidth(width int, fraction float64, groupCount int) int {
	const roundingError = 1e-9 // 0.07·100 exceeds 7
	return groupCount * max(1, int(math.Ceil(float64(width)*fraction/float64(groupCount)-roundingError)))
}

func narrowWidths(widths []int, fraction float64) []int {
	widths = slices.Clone(widths)
	for i, width := range widths {
		widths[i] = NarrowWidth(width, fraction, 1)
	}
	return widths
}

// Narrow implements [Narrow].
func (m MLP) Narrow(fraction float64) (Model, error) {
	return MLP{narrowWidths(m.Hidden, fraction)}, nil
}

// Narrow implements [Narrow].
func (m CNN) Narrow(fraction float64) (Model, error) {
	m.Channels, m.Hidden = narrowWidths(m.Channels, fraction), NarrowWidth(m.Hidden, fraction, 1)
	return m, nil
}

// Narrow implements [Narrow].
func (m ResNet18) Narrow(fraction float64) (Model, error) {
	m.Width = NarrowWidth(m.Width, fraction, max(m.Groups, 1))
	return m, nil
}

// FitsIn reports whether the tensor has the axes of outer, none of them longer.
func (s Spec) FitsIn(outer Spec) bool {
	if len(s.Shape) != len(outer.Shape) {
		return false
	}
	for axis, length := range s.Shape {
		if length > outer.Shape[axis] {
			return false
		}
	}
	return true
}

// PairRows calls visit with each contiguous row of t, and its offset in the Data of a tensor like outer, of which t
// is the leading block: the first indices along every axis. t must fit in outer.
func (t Tensor) PairRows(outer Spec, visit func(row []float32, outerOffset int)) {
	inner, full := getStorageShape(t.Shape), getStorageShape(outer.Shape)
	last := len(inner) - 1
	for last > 0 && inner[last] == full[last] { // complete axes are contiguous
		last--
	}
	last = max(last, 0)
	rowLength, outerRowLength := countElements(inner[last:]), countElements(full[last:])
	for row := range len(t.Data) / rowLength {
		offset, stride, rest := 0, outerRowLength, row
		for axis := last - 1; axis >= 0; axis-- {
			offset, stride, rest = offset+rest%inner[axis]*stride, stride*full[axis], rest/inner[axis]
		}
		visit(t.Data[row*rowLength:][:rowLength], offset)
	}
}

// Crop sets t to the leading block of outer, in which it must fit.
func (t Tensor) Crop(outer Tensor) {
	t.PairRows(outer.Spec, func(row []float32, offset int) { copy(row, outer.Data[offset:]) })
}

func getStorageShape(shape []int) []int {
	if len(shape) == 4 {
		return []int{shape[0], shape[2], shape[3], shape[1]}
	}
	return shape
}
