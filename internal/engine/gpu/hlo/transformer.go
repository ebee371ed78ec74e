package hlo

import (
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// activate returns an activation and its slope at x. The compiler drops the one that is not used.
func (b *builder) activate(op ir.Op, x tensor) (y, slope tensor) {
	square := b.mul(x, x)
	if op == ir.GELU || op == ir.GELUGrad {
		cdf := b.mul(b.add(b.apply("chlo.erf", b.mul(x, b.float(1/math.Sqrt2))), b.float(1)), b.float(0.5))
		density := b.mul(b.apply("exponential", b.mul(square, b.float(-0.5))), b.float(1/math.Sqrt(2*math.Pi)))
		return b.mul(x, cdf), b.add(cdf, b.mul(x, density))
	}
	argument, scaledSlope := x, x
	if op == ir.GELUTanh || op == ir.GELUTanhGrad {
		cubic := func(factor float64) tensor {
			return b.mul(x, b.add(b.float(ir.GELUTanhLinear), b.mul(square, b.float(factor*ir.GELUTanhCubic))))
		}
		argument, scaledSlope = cubic(1), cubic(3)
	}
	gate := b.apply("logistic", argument)
	return b.mul(x, gate), b.add(gate, b.mul(gate, b.complement(gate), scaledSlope))
}

func (b *builder) dropoutMask(rowSeeds, columnSeeds, scale tensor) tensor {
	bits := func(x tensor) tensor { return b.op("bitcast_convert", "", i32, x.dims, x) }
	shift := func(x tensor, by int) tensor { return b.apply("shift_right_arithmetic", x, b.integer(by)) }
	x := b.mul(b.apply("xor", bits(rowSeeds), bits(columnSeeds)), b.integer(ir.DropoutHashFirst))
	x = b.mul(b.apply("xor", x, shift(x, 16)), b.integer(ir.DropoutHashSecond))
	sample := b.add(b.mul(b.convert(shift(x, 8), f32), b.float(0x1p-24)), b.float(0.5))
	return b.maskWith(b.compare("LT", b.mul(sample, scale), b.float(1)), scale)
}

// normalize lowers LayerNorm and RMSNorm of x, and their gradients.
func (b *builder) normalize(n *ir.Node, in []tensor) tensor {
	x := in[n.Op.Arity()-1]
	last := x.rank() - 1
	mean := func(x tensor) tensor { return b.mul(b.sum(x, last), b.float(1/float64(x.dims[last]))) }
	center := func(x tensor) tensor {
		if n.Op == ir.RMSNorm || n.Op == ir.RMSNormGrad {
			return x
		}
		return b.sub(x, mean(x))
	}
	x = center(x)
	inverse := b.apply("rsqrt", b.add(mean(b.mul(x, x)), b.float(float64(n.Value))))
	normalized := b.mul(x, inverse)
	if n.Op.Arity() == 1 {
		return normalized
	}
	return b.mul(b.sub(center(in[0]), b.mul(normalized, mean(b.mul(in[0], normalized)))), inverse)
}

// attend lowers Attention and AttentionGrad. The compiler merges the attention weights that each of them computes.
func (s *step) attend(n *ir.Node, in []tensor) tensor {
	shape := func(i int) ir.Shape { return s.nodes[n.In[i]].Shape }
	last := in[ir.AttentionQueries].rank() - 1
	headAxis := last - 2 // of a matrix, it is the client axis
	operand := func(i int) tensor { return s.mask(in[i], shape(i), 0, last-1) }
	groupSize := 1
	if headAxis > 0 {
		groupSize = in[ir.AttentionQueries].dims[headAxis] / in[ir.AttentionKeys].dims[headAxis]
	}
	repeat := func(x tensor) tensor {
		groups := x.dims[headAxis]
		wide := s.broadcast(s.reshape(x, replaceAxis(x.dims, headAxis, groups, 1)...), replaceAxis(x.dims, headAxis, groups, groupSize)...)
		return s.reshape(wide, replaceAxis(x.dims, headAxis, groups*groupSize)...)
	}
	product := func(left, right, result string, a, b tensor) tensor {
		lead := "abcde"[:last-1]
		return s.einsum(lead+left+","+lead+right+"->"+lead+result, a, b)
	}
	q, k, v := operand(ir.AttentionQueries), repeat(operand(ir.AttentionKeys)), repeat(operand(ir.AttentionValues))
	scale, scoreShape := s.float(float64(n.Attention.Scale)), shape(ir.AttentionQueries)
	scoreShape.Dims[last-1] = shape(ir.AttentionKeys).Dims[last-2]

	scores := s.add(s.mul(product("qx", "kx", "qk", q, k), scale), in[ir.AttentionBias])
	if n.Attention.IsCausal != 0 {
		scores = s.where(s.compare("GT", s.iota(last, scores.dims[last]), s.iota(last-1, scores.dims[last-1])), s.float(math.Inf(-1)), scores)
	}
	scores = s.mask(scores, scoreShape, math.Inf(-1), last-1, last)
	// The two lower bounds make the weights 0 if all keys are masked.
	weights := s.apply("exponential", s.sub(scores, s.apply("maximum", s.reduceMax(scores, last), s.float(-math.MaxFloat32))))
	weights = s.apply("divide", weights, s.apply("maximum", s.sum(weights, last), s.float(1)))
	drop := func(x tensor) tensor {
		if n.Attention.DropoutScale == 0 {
			return x
		}
		return s.mul(x, s.dropoutMask(in[ir.AttentionQuerySeeds], in[ir.AttentionKeySeeds], s.float(float64(n.Attention.DropoutScale))))
	}
	if n.Op == ir.Attention {
		return product("qk", "kx", "qx", drop(weights), v)
	}

	g := operand(ir.AttentionResultGrad)
	weightGrads := drop(product("qx", "kx", "qk", g, v))
	scoreGrads := s.mul(weights, s.sub(weightGrads, s.sum(s.mul(weights, weightGrads), last)))
	sumGroups := func(x tensor) tensor {
		groups := x.dims[headAxis] / groupSize
		sums := s.sum(s.reshape(x, replaceAxis(x.dims, headAxis, groups, groupSize)...), headAxis+1)
		return s.reshape(sums, replaceAxis(x.dims, headAxis, groups)...)
	}
	switch n.Index {
	case ir.AttentionQueries:
		return s.mul(product("qk", "kx", "qx", scoreGrads, k), scale)
	case ir.AttentionKeys:
		return s.mul(sumGroups(product("qk", "qx", "kx", scoreGrads, q)), scale)
	case ir.AttentionValues:
		return sumGroups(product("qk", "qx", "kx", drop(weights), g))
	}
	return scoreGrads
}
