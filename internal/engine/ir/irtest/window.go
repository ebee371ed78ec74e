package irtest

import (
	"iter"
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// evalSpatial computes the convolutions, poolings and resamplings.
func evalSpatial(n *ir.Node, out, a, b tensor) {
	w := n.Window
	area := float64(w.CountTaps())
	switch n.Op {
	case ir.Conv:
		convolve(w, a, b, out, func(x, f, y *float64) { *y += *x * *f })
	case ir.ConvInputGrad:
		convolve(w, out, b, a, func(dx, f, g *float64) { *dx += *g * *f })
	case ir.ConvFilterGrad:
		convolve(w, b, out, a, func(x, df, g *float64) { *df += *g * *x })
	case ir.ConvExampleGrad:
		for i := range out.dims[0] {
			filters := tensor{[]int{a.width(), w.CountTaps(), b.width() / int(w.Groups)}, out.row(i)}
			convolve(w, b.sliceImage(i), filters, a.sliceImage(i), func(x, df, g *float64) { *df += *g * *x })
		}
	case ir.MaxPool:
		for at := range out.indices() {
			*out.at(at...) = *a.at(findArgmax(w, a, at)...)
		}
	case ir.MaxPoolGrad:
		for at := range a.indices() {
			*out.at(findArgmax(w, b, at)...) += *a.at(at...)
		}
	case ir.AvgPool:
		for at := range out.indices() {
			for _, pixel := range listTaps(w, a, at) {
				*out.at(at...) += *a.at(pixel...) / area
			}
		}
	case ir.AvgPoolGrad:
		for at := range a.indices() {
			for _, pixel := range listTaps(w, out, at) {
				*out.at(pixel...) += *a.at(at...) / area
			}
		}
	case ir.Resample:
		resample(n, a, out, func(x, y *float64, weight float64) { *y += weight * *x })
	case ir.ResampleGrad:
		resample(n, out, a, func(dx, g *float64, weight float64) { *dx += weight * *g })
	}
}

// sliceImage returns one of t's images as a batch of one.
func (t tensor) sliceImage(index int) tensor {
	size := len(t.data) / t.dims[0]
	return tensor{append([]int{1}, t.dims[1:]...), t.data[index*size:][:size]}
}

// listTaps yields each tap of the window at the output index at that meets the image x: its number, and the index that
// it meets, with at's channel, in a slice that it reuses.
func listTaps(w ir.Window, x tensor, at []int) iter.Seq2[int, []int] {
	return func(yield func(int, []int) bool) {
		pixel := slices.Clone(at)
		for tap := range w.CountTaps() {
			rest, isInside := tap, true
			for axis := len(at) - 3; axis >= 0; axis-- {
				size := int(w.Size[axis])
				i := at[1+axis]*int(w.Stride[axis]) + rest%size*int(w.Dilation[axis]) - int(w.Pad[axis])
				pixel[1+axis], rest, isInside = i, rest/size, isInside && i >= 0 && i < x.dims[1+axis]
			}
			if isInside && !yield(tap, pixel) {
				return
			}
		}
	}
}

// convolve visits the three elements of every term y += x·f.
func convolve(w ir.Window, x, f, y tensor, visit func(x, f, y *float64)) {
	depth, last := f.width(), len(y.dims)-1
	for at := range y.indices() {
		group := at[last] / (y.width() / int(w.Groups))
		for tap, pixel := range listTaps(w, x, at) {
			for c := range depth {
				pixel[last] = group*depth + c
				visit(x.at(pixel...), &f.row(at[last]*w.CountTaps() + tap)[c], y.at(at...))
			}
		}
	}
}

// findArgmax returns the index of the first largest element, or first NaN, of a window.
func findArgmax(w ir.Window, x tensor, at []int) (best []int) {
	for _, pixel := range listTaps(w, x, at) {
		if best == nil || !math.IsNaN(*x.at(best...)) && !(*x.at(pixel...) <= *x.at(best...)) {
			best = slices.Clone(pixel)
		}
	}
	return best
}

// resample visits every term y += weight·x.
func resample(n *ir.Node, x, y tensor, visit func(x, y *float64, weight float64)) {
	table := n.ResamplingTable(x.dims[n.Axis], y.dims[n.Axis])
	for at := range y.indices() {
		source := slices.Clone(at)
		for i := range table.Width {
			if entry := at[n.Axis]*table.Width + i; table.Weights[entry] != 0 {
				source[n.Axis] = table.Indices[entry]
				visit(x.at(source...), y.at(at...), float64(table.Weights[entry]))
			}
		}
	}
}
