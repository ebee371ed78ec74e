package graph

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/internal/engine/ir"
)

// A Window is the geometry of a 2-D convolution or pooling operation. Each pair is height, then width.
type Window struct {
	Stride   [2]int // 0 means 1 for a convolution, and the window's size for a pool
	Padding  [2]int // on both sides
	Dilation [2]int // of a convolution or a max pool; 0 means 1
	Groups   int    // of a convolution; 0 means 1
}

func (w *Window) generalize() WindowND {
	return WindowND{Stride: w.Stride[:], Padding: w.Padding[:], Dilation: w.Dilation[:], Groups: w.Groups}
}

// A WindowND is a [Window] for images with one to three spatial axes. Each slice has an entry for each of those axes,
// one for all of them, or none for the default.
type WindowND struct {
	Stride     []int // by default 1 for a convolution, and the window's size for a pool
	Padding    []int // before each axis, and after it unless PaddingEnd is set
	PaddingEnd []int
	Dilation   []int // of a convolution or a max pool
	Groups     int   // of a convolution; 0 means 1

	OutputPadding  []int // of a transposed convolution: added to the length of each axis
	CeilMode       bool  // of a pool: a last window that reaches past the padding is kept
	ExcludePadding bool  // of an average pool: padding does not count toward the mean
}

// Images are [n, c, ...positions] to the caller and [n, ...positions, c] to the backend. The transposes between two
// layers cancel.
func (v Value) toChannelsLast() Value  { return v.permute(moveChannelsLast(v.Rank())) }
func (v Value) toChannelsFirst() Value { return v.permute(moveChannelsLast(v.Rank()).inverse()) }

func moveChannelsLast(rank int) permutation {
	o := identity
	copy(o[1:rank], identity[2:])
	o[rank-1] = 1
	return o
}

// A geometry is a WindowND that has been checked against the images that it applies to.
type geometry struct {
	ir.Window
	rank   int // the number of spatial axes
	padEnd [ir.MaxSpatialRank]int32
}

// countSpatialAxes returns the number of axes of images after the channels.
func (v Value) countSpatialAxes(op string) int {
	s := v.shape()
	if s.Rank < 3 || s.Rank > 2+ir.MaxSpatialRank || slices.Min(s.Dims[1:s.Rank]) < 0 {
		Failf(op, "shape %v is not [n, channels] followed by 1 to %d spatial axes", s, ir.MaxSpatialRank)
	}
	return int(s.Rank) - 2
}

// expandPerAxis returns an entry of values for each of rank axes.
func expandPerAxis(op, name string, values []int, rank int) (expanded [ir.MaxSpatialRank]int32) {
	const limit = 1 << 24
	if len(values) == 0 {
		return expanded
	}
	if len(values) != 1 && len(values) != rank || slices.Min(values) < 0 || slices.Max(values) > limit {
		Failf(op, "%s %v needs 1 or %d entries, each from 0 to %d", name, slices.Clone(values), rank, limit)
	}
	for i := range rank {
		expanded[i] = int32(values[i%len(values)])
	}
	return expanded
}

func (v Value) newGeometry(op string, size []int, w WindowND, isPool bool) geometry {
	g := geometry{rank: v.countSpatialAxes(op)}
	g.Window = ir.Window{
		Size: expandPerAxis(op, "size", size, g.rank), Stride: expandPerAxis(op, "stride", w.Stride, g.rank),
		Pad: expandPerAxis(op, "padding", w.Padding, g.rank), Dilation: expandPerAxis(op, "dilation", w.Dilation, g.rank),
		Groups: int32(cmp.Or(w.Groups, 1)),
	}
	if g.padEnd = g.Pad; len(w.PaddingEnd) > 0 {
		g.padEnd = expandPerAxis(op, "padding", w.PaddingEnd, g.rank)
	}
	for i, n := range g.Size[:g.rank] {
		if n < 1 {
			Failf(op, "size %v must be positive", slices.Clone(size))
		}
		if isPool {
			g.Stride[i] = cmp.Or(g.Stride[i], n)
		}
		g.Stride[i], g.Dilation[i] = cmp.Or(g.Stride[i], 1), cmp.Or(g.Dilation[i], 1)
	}
	return g
}

// slideOver returns the channels-last shape of the result of sliding the window over images.
func (g *geometry) slideOver(op string, images Value, channels int, ceilMode bool) ir.Shape {
	var dims [ir.MaxRank]int
	dims[0], dims[1+g.rank] = images.Dim(0), channels
	for i := range g.rank {
		length, stride := images.Dim(2+i), int(g.Stride[i])
		slack := length + int(g.Pad[i]+g.padEnd[i]) - g.Extent(i, 1)
		if ceilMode {
			slack += stride - 1
		}
		if slack < 0 {
			Failf(op, "a %s window does not fit in images of %s", formatLengths(g.Size[:g.rank]), formatLengths(images.node().Shape.Dims[2:2+g.rank]))
		}
		if dims[1+i] = slack/stride + 1; ceilMode && (dims[1+i]-1)*stride >= length+int(g.Pad[i]) {
			dims[1+i]-- // a window may not start after the image
		}
	}
	return shapeOf(op, dims[:2+g.rank])
}

// formatLengths returns lengths in the form 3x3.
func formatLengths(lengths []int32) string {
	parts := make([]string, len(lengths))
	for i, n := range lengths {
		parts[i] = strconv.Itoa(int(n))
	}
	return strings.Join(parts, "x")
}

// spatialDerivative is [derivative] for convolution, pooling and resampling.
func spatialDerivative(y Value, i int, g Value) Value {
	n := *y.node()
	x, other := y.operand(i), y.operand(max(1-i, 0))
	backward := func(op ir.Op, in ...Value) Value { return y.g.addNode(op, x.shape(), n.Attr, in...) }
	switch n.Op {
	case ir.Conv:
		return backward([...]ir.Op{ir.ConvInputGrad, ir.ConvFilterGrad}[i], g, other)
	case ir.ConvInputGrad:
		if i == 0 {
			return backward(ir.Conv, g, other)
		}
		return backward(ir.ConvFilterGrad, other, g)
	case ir.MaxPool:
		return backward(ir.MaxPoolGrad, g, x, y)
	case ir.AvgPool:
		return backward(ir.AvgPoolGrad, g)
	}
	return backward(ir.ResampleGrad, g)
}
