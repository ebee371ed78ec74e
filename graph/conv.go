package graph

import "github.com/starling/starling/internal/engine/ir"

// Conv convolves images, [n, in, h, w], with filters, [out, in/groups, kh, kw], as PyTorch's conv2d does.
func (v Value) Conv(filters Value, w Window) Value { return v.ConvND(filters, w.generalize()) }

// ConvND convolves images, [n, in, ...positions], with filters, [out, in/groups, ...size], as PyTorch's conv1d, conv2d
// and conv3d do.
func (v Value) ConvND(filters Value, w WindowND) Value {
	const op = "Conv"
	g := v.newConvGeometry(op, filters, w)
	if groups := int(g.Groups); v.Dim(1) != filters.Dim(1)*groups || filters.Dim(0)%groups != 0 {
		Failf(op, "images %v and filters %v are not [n, in, ...] and [out, in/%d, ...]", v.shape(), filters.shape(), groups)
	}
	if len(w.OutputPadding) > 0 {
		Failf(op, "OutputPadding applies only to a transposed convolution")
	}
	s := g.slideOver(op, v, filters.Dim(0), false)
	filters = filters.toChannelsLast()
	return v.g.addNode(ir.Conv, s, ir.Attr{Window: g.Window}, v.toChannelsLast(), filters).toChannelsFirst()
}

// ConvTranspose applies a transposed convolution to images, [n, in, ...positions], with filters,
// [in, out/groups, ...size], as PyTorch's conv_transpose1d, conv_transpose2d and conv_transpose3d do.
func (v Value) ConvTranspose(filters Value, w WindowND) Value {
	const op = "ConvTranspose"
	g := v.newConvGeometry(op, filters, w)
	groups := int(g.Groups)
	if v.Dim(1) != filters.Dim(0) || filters.Dim(0)%groups != 0 {
		Failf(op, "images %v and filters %v are not [n, in, ...] and [in, out/%d, ...]", v.shape(), filters.shape(), groups)
	}
	dims := []int{v.Dim(0)}
	for i, extra := range expandPerAxis(op, "output padding", w.OutputPadding, g.rank) {
		if i == g.rank {
			break
		}
		length := g.Extent(i, v.Dim(2+i)) - int(g.Pad[i]+g.padEnd[i]-extra)
		if length < 1 {
			Failf(op, "the padding leaves axis %d of the result with length %d, for images %v", 2+i, length, v.shape())
		}
		dims = append(dims, length)
	}
	s := shapeOf(op, append(dims, filters.Dim(1)*groups))
	return v.g.addNode(ir.ConvInputGrad, s, ir.Attr{Window: g.Window}, v.toChannelsLast(), filters.toChannelsLast()).toChannelsFirst()
}

func (v Value) newConvGeometry(op string, filters Value, w WindowND) geometry {
	rank := v.countSpatialAxes(op)
	switch {
	case filters.Rank() != v.Rank():
		Failf(op, "images %v and filters %v differ in rank", v.shape(), filters.shape())
	case w.Groups < 0 || w.Groups > v.Dim(1):
		Failf(op, "images %v cannot have %d groups", v.shape(), w.Groups)
	case w.CeilMode || w.ExcludePadding:
		Failf(op, "CeilMode and ExcludePadding apply only to a pool")
	}
	var size [ir.MaxSpatialRank]int
	for i := range rank {
		size[i] = filters.Dim(2 + i)
	}
	return v.newGeometry(op, size[:rank], w, false)
}
