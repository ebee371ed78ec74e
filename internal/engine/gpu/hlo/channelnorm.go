package hlo

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// channelNorm lowers a Moments, a Rescale or a gradient of one.
func (s *step) channelNorm(n *ir.Node, in []tensor) tensor {
	var g tensor
	if n.Op == ir.RescaleInputGrad || n.Op == ir.RescaleCoefficientGrad {
		g, in = in[0], in[1:]
	}
	x, shape := in[0], s.nodes[n.In[0]].Shape
	last := x.rank() - 1
	axes := sequence(last)[1:]
	if n.Shape.Dims[0] != 1 { // there is a row of coefficients for each example
		axes = axes[1:]
	}
	sum := func(terms tensor) tensor { return s.sum(s.mask(terms, shape, 0, axes...), axes...) }
	join := func(parts ...tensor) tensor {
		row := s.concat(last, parts...)
		return s.reshape(row, s.dims(row.dims[0], n.Shape)...)
	}
	if n.Op == ir.Moments {
		count := s.float(1)
		for _, axis := range axes {
			count = s.mul(count, s.convert(s.length(shape.Dims[axis-1]), f32))
		}
		mean := s.apply("divide", sum(x), count)
		centered := s.sub(x, mean)
		return join(mean, s.apply("divide", sum(s.mul(centered, centered)), count))
	}

	getCoefficient := func(i int) tensor {
		part := s.slice(in[1], 2, i*x.dims[last], x.dims[last])
		return s.reshape(part, slices.Insert(slices.Clone(part.dims), 2, slices.Repeat([]int{1}, last-2)...)...)
	}
	switch n.Op {
	case ir.Rescale:
		return s.add(s.mul(s.sub(x, getCoefficient(0)), getCoefficient(1)), getCoefficient(2))
	case ir.RescaleInputGrad:
		return s.mul(g, getCoefficient(1))
	}
	total := sum(g)
	return join(s.apply("negate", s.mul(total, getCoefficient(1))), sum(s.mul(g, s.sub(x, getCoefficient(0)))), total)
}
