package onnx

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	operators["Conv"] = node.conv
	operators["ConvTranspose"] = node.convTranspose
	operators["MaxPool"] = func(n node) *value { return n.pool(graph.Value.MaxPoolND, math.Inf(-1)) }
	operators["AveragePool"] = func(n node) *value { return n.pool(graph.Value.AvgPoolND, 0) }
	operators["Resize"] = node.resize
}

// imageInput returns input i, which must be [n, c, ...positions].
func (n node) imageInput(i int) *value {
	x := n.in(i)
	if x.rank() < 3 || x.rank() > 5 {
		failf("input %d has shape %v; expected 1 to 3 spatial axes", i, x.shape)
	}
	n.rejectBatchAxis(x, axesFrom(x, 1)...)
	return x
}

// getWindowAttr returns an attribute that has as many integers as its default, each at least lowerBound.
func (n node) getWindowAttr(name string, def []int, lowerBound int) []int {
	values := attr(n, name, def)
	if len(values) != len(def) || slices.Min(values) < lowerBound || slices.Max(values) > 1<<15 {
		failf("%s is %v; expected %d integers from %d to %d", name, values, len(def), lowerBound, 1<<15)
	}
	return slices.Clone(values)
}

// parseWindow returns the geometry of a convolution or pooling node.
func (n node) parseWindow(size []int) graph.WindowND {
	lengths := n.imageInput(0).shape[2:]
	rank := len(lengths)
	if len(size) != rank {
		failf("the kernel has shape %v, but the input has the spatial axes %v", size, lengths)
	}
	pads, ones := n.getWindowAttr("pads", make([]int, 2*rank), 0), extendRank(nil, rank)
	w := graph.WindowND{
		Stride: n.getWindowAttr("strides", ones, 1), Dilation: n.getWindowAttr("dilations", ones, 1),
		Padding: pads[:rank], PaddingEnd: pads[rank:], Groups: attr(n, "group", 1), CeilMode: attr(n, "ceil_mode", 0) != 0,
	}
	for i, length := range lengths {
		total, mode := (length-1)/w.Stride[i]*w.Stride[i]+w.Dilation[i]*(size[i]-1)+1-length, attr(n, "auto_pad", "")
		if mode == "SAME_UPPER" && total < -1 || mode == "SAME_LOWER" && total < -2 { // runtimes disagree on the first window
			n.reject("%s in node %q has auto_pad %s and a stride over its kernel size; give it explicit pads", n.proto.Op, getNodeName(n.proto), mode)
		}
		switch same := max(total, 0); mode {
		case "SAME_UPPER":
			w.Padding[i], w.PaddingEnd[i] = same/2, same-same/2
		case "SAME_LOWER":
			w.Padding[i], w.PaddingEnd[i] = same-same/2, same/2
		}
	}
	return w
}

func (n node) conv() *value {
	return n.convolve(graph.Value.ConvND, n.parseWindow(n.imageInput(1).shape[2:]))
}

func (n node) convTranspose() *value {
	if mode := attr(n, "auto_pad", ""); mode == "SAME_UPPER" || mode == "SAME_LOWER" || n.proto.Attrs["output_shape"] != nil {
		failf("auto_pad and output_shape are not supported; give it explicit pads")
	}
	w := n.parseWindow(n.imageInput(1).shape[2:])
	w.OutputPadding = n.getWindowAttr("output_padding", make([]int, len(w.Stride)), 0)
	return n.convolve(graph.Value.ConvTranspose, w)
}

func (n node) convolve(f func(x, filters graph.Value, w graph.WindowND) graph.Value, w graph.WindowND) *value {
	x, filters := n.in(0), n.in(1)
	if filters.isBatched() {
		failf("its filters depend on the data")
	}
	y := n.emit(x.batchAxis, func(_ nn.Params, in []graph.Value) graph.Value { return f(in[0], in[1], w) }, x, filters)
	n.steps[y.step].IsLinear = n.task.LabelShape != nil && x.isBatched() // a segmentation network's head is a convolution
	if !n.hasInput(2) || n.in(2).isFilledWith(0) {
		return y
	}
	return n.applyElementwise(add, y, n.reshape(n.in(2), withDim(extendRank(nil, y.rank()-1), 0, y.shape[1])))
}

func (n node) pool(f func(x graph.Value, size []int, w graph.WindowND) graph.Value, fill float64) *value {
	x := n.imageInput(0)
	size := n.getWindowAttr("kernel_shape", make([]int, x.rank()-2), 1)
	w := n.parseWindow(size)
	w.ExcludePadding = n.proto.Op == "AveragePool" && attr(n, "count_include_pad", 0) == 0
	for i, length := range size {
		if w.Padding[i]+w.PaddingEnd[i] > w.Dilation[i]*(length-1)+1 && !w.ExcludePadding && !w.CeilMode { // more than a pool of package graph accepts
			x, w.Padding[i], w.PaddingEnd[i] = n.padAxis(x, 2+i, w.Padding[i], w.PaddingEnd[i], fill), 0, 0
		}
	}
	return n.apply(x, func(x graph.Value) graph.Value { return f(x, size, w) })
}

// lookupAttr returns the entry of table for a string attribute.
func lookupAttr[T any](n node, name, def string, table map[string]T) T {
	entry, ok := table[attr(n, name, def)]
	if !ok {
		failf("%s %q is not supported", name, attr(n, name, def))
	}
	return entry
}

func (n node) parseResizing() graph.Resizing {
	requireAttr(n, "antialias", 0)
	requireAttr(n, "exclude_outside", 0)
	requireAttr(n, "cubic_coeff_a", -0.75)
	requireAttr(n, "keep_aspect_ratio_policy", "stretch")
	nearest := lookupAttr(n, "nearest_mode", "round_prefer_floor", map[string]graph.Interpolation{
		"floor": graph.NearestFloor, "round_prefer_floor": graph.NearestHalfDown, "round_prefer_ceil": graph.NearestHalfUp,
	})
	return graph.Resizing{
		Interpolation: lookupAttr(n, "mode", "nearest", map[string]graph.Interpolation{"nearest": nearest, "linear": graph.Linear, "cubic": graph.Cubic}),
		Coordinates: lookupAttr(n, "coordinate_transformation_mode", "half_pixel", map[string]graph.Coordinates{
			"half_pixel": graph.HalfPixel, "pytorch_half_pixel": graph.HalfPixel, "align_corners": graph.AlignCorners, "asymmetric": graph.Asymmetric,
		}),
	}
}

func (n node) resize() *value {
	x, lengths := n.in(0), n.intList(3, "")
	axes, scales := attr(n, "axes", indexRange(x.rank())), make([]float64, len(lengths))
	if len(lengths) == 0 {
		scales = n.in(2).data
	}
	if len(scales) != len(axes) {
		failf("it needs a constant scale or size for each of the axes %v", axes)
	}
	for i, axis := range axes {
		axis, resizing := x.axis(axis), n.parseResizing()
		length := int(min(float32(x.shape[axis])*float32(scales[i]), maxElements))
		if resizing.Scale = scales[i]; len(lengths) > 0 {
			length = lengths[i]
		}
		if length != x.shape[axis] || scales[i] != 0 && scales[i] != 1 {
			countElements(withDim(x.shape, axis, length))
			x = n.applyAlong(x, func(x graph.Value, axes ...int) graph.Value { return x.Resize(axes[0], length, resizing) }, axis)
		}
	}
	return x
}
