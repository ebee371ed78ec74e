package graph

import "github.com/starling/starling/internal/engine/ir"

// MaxPool returns the maximum of each window of images, [n, c, h, w]. Rows and columns that do not
// fill a window are dropped.
func (v Value) MaxPool(size [2]int, w Window) Value { return v.MaxPoolND(size[:], w.generalize()) }

// AvgPool is like [Value.MaxPool] for the mean. Padding counts as zeros.
func (v Value) AvgPool(size [2]int, w Window) Value { return v.AvgPoolND(size[:], w.generalize()) }

// MaxPoolND returns the maximum of each window of images, [n, c, ...positions]. size has an entry for each spatial
// axis, or one for all.
func (v Value) MaxPoolND(size []int, w WindowND) Value {
	y, _ := v.pool(ir.MaxPool, size, w)
	return y.toChannelsFirst()
}

// AvgPoolND is like [Value.MaxPoolND] for the mean. Padding counts as zeros, unless w excludes it.
func (v Value) AvgPoolND(size []int, w WindowND) Value {
	y, g := v.pool(ir.AvgPool, size, w)
	for i := range g.rank {
		// Each window's sum was divided by its size. Correct that for those that reach outside [first, end).
		first, end, count := 0, int(g.Pad[i]+g.padEnd[i])+v.Dim(2+i), y.Dim(1+i)
		if w.ExcludePadding {
			first, end = int(g.Pad[i]), int(g.Pad[i])+v.Dim(2+i)
		}
		if first == 0 && g.Extent(i, count) <= end {
			continue
		}
		starts, length := v.g.Iota(count).scaleByConstant(float64(g.Stride[i])), v.g.constant(float64(g.Size[i]))
		factors := length.Div(starts.Add(length).Min(v.g.constant(float64(end))).Sub(starts.Max(v.g.constant(float64(first)))))
		for range g.rank - i {
			factors = factors.Unsqueeze(-1)
		}
		y = y.Mul(factors)
	}
	return y.toChannelsFirst()
}

// pool returns the result in the channels-last layout.
func (v Value) pool(op ir.Op, size []int, w WindowND) (Value, geometry) {
	name := op.String()
	g := v.newGeometry(name, size, w, true)
	switch {
	case g.Groups != 1 || len(w.OutputPadding) > 0:
		Failf(name, "a pool has no groups or output padding")
	case op == ir.MaxPool && w.ExcludePadding:
		Failf(name, "ExcludePadding applies only to an average pool")
	}
	s := g.slideOver(name, v, v.Dim(1), w.CeilMode)
	for i := range g.rank {
		switch extent := g.Extent(i, 1); {
		case op == ir.AvgPool && g.Dilation[i] > 1:
			Failf(name, "an average pool has no dilation; found %d", g.Dilation[i])
		case int(g.Pad[i]+g.padEnd[i]) > extent || int(max(g.Pad[i], g.padEnd[i])) >= extent:
			Failf(name, "a pool pads by at most half its size; found padding %d and %d for size %d", g.Pad[i], g.padEnd[i], extent)
		case g.Pad[i] > 0 && int(g.Dilation[i]) > v.Dim(2+i):
			Failf(name, "dilation %d exceeds the length %d, so a window could hold only padding", g.Dilation[i], v.Dim(2+i))
		}
	}
	return v.g.addNode(op, s, ir.Attr{Window: g.Window}, v.toChannelsLast()), g
}

// AdaptiveAvgPool averages images, [n, c, ...positions], in bins, so that the spatial axes have the given lengths.
// There is one length for each axis, or one for all.
func (v Value) AdaptiveAvgPool(lengths ...int) Value {
	binCounts := v.listBinCounts("AdaptiveAvgPool", lengths)
	var reduced ir.Axes
	for i, count := range binCounts {
		switch {
		case count == v.Dim(2+i):
		case count == 1:
			reduced |= 1 << (2 + i)
		default:
			v = v.resample(2+i, count, ir.Attr{Resampling: ir.BinMean})
		}
	}
	sum := v.reduce(ir.Sum, reduced)
	return sum.Div(v.g.constant(float64(v.shape().Size(1) / sum.shape().Size(1))))
}

// AdaptiveMaxPool is like [Value.AdaptiveAvgPool] for the maximum.
func (v Value) AdaptiveMaxPool(lengths ...int) Value {
	binCounts := v.listBinCounts("AdaptiveMaxPool", lengths)
	size := make([]int, len(binCounts))
	for i, count := range binCounts {
		length := v.Dim(2 + i)
		for bin := range count {
			first, end := ir.LocateBin(bin, length, count)
			size[i] = max(size[i], end-first)
		}
		if length%count != 0 { // the bins overlap or differ in length, so they are first copied side by side
			v = v.resample(2+i, count*size[i], ir.Attr{Resampling: ir.BinElements, From: int32(size[i])})
		}
	}
	return v.MaxPoolND(size, WindowND{})
}

func (v Value) listBinCounts(op string, lengths []int) []int {
	counts := make([]int, v.countSpatialAxes(op))
	expanded := expandPerAxis(op, "output size", lengths, len(counts))
	for i := range counts {
		if counts[i] = int(expanded[i]); counts[i] < 1 {
			Failf(op, "output size %v must be positive", lengths)
		}
	}
	return counts
}
