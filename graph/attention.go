package graph

import (
	"cmp"
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// AttentionOptions configures [Attention]. The zero value attends to every key, with the scale 1/√d.
type AttentionOptions struct {
	// Mask and Bias are optional, and broadcast to the scores, [..., heads, queries, keys].
	Mask Value // a query attends to a key only where this is positive
	Bias Value // is added to the scaled scores, may be −∞, and receives a gradient

	Causal  bool    // query i attends only to keys 0 to i
	Scale   float64 // of the scores; 0 means 1/√d
	Dropout float64 // the rate at which attention weights are dropped; pass 0 in evaluation
}

// Attention returns softmax(scale·q·kᵀ + bias)·v, as PyTorch's scaled_dot_product_attention does.
//
// q is [..., heads, queries, d], k is [..., groups, keys, d] and v is [..., groups, keys, e]. The number of groups divides
// that of heads, and consecutive heads share a group. The other leading axes broadcast. A query whose keys are all masked
// gives zeros. Operands that are slices or transposes, such as the heads of a packed projection, are read in place.
func Attention(q, k, v Value, o AttentionOptions) Value {
	q, k, v = alignHeads(q, k, v)
	g, last := q.g, q.Rank()-1
	scores, result := q.shape(), q.shape()
	scores.Dims[last], result.Dims[last] = int32(k.Dim(-2)), int32(v.Dim(-1))

	attention := ir.AttentionAttr{Scale: float32(cmp.Or(o.Scale, 1/math.Sqrt(float64(q.Dim(-1)))))}
	if o.Causal {
		attention.IsCausal = 1
	}
	absent := g.constant(0)
	querySeeds, keySeeds := absent, absent
	if o.Dropout != 0 {
		attention.DropoutScale = float32(dropoutScale(o.Dropout))
		querySeeds, keySeeds = g.drawSeeds(scores)
	}
	return g.addNode(ir.Attention, result, ir.Attr{Attention: attention}, q, k, v, o.combineMasks(absent, scores), querySeeds, keySeeds)
}

// alignHeads checks the operands of [Attention], and broadcasts their leading axes.
func alignHeads(q, k, v Value) (_, _, _ Value) {
	rank := int32(max(q.Rank(), k.Rank(), v.Rank()))
	if min(q.Rank(), k.Rank(), v.Rank()) < 2 || q.Dim(-1) != k.Dim(-1) || k.Dim(-2) != v.Dim(-2) || q.Dim(-1) < 0 || v.Dim(-1) < 0 {
		Failf("Attention", "q %v, k %v and v %v are not [..., queries, d], [..., keys, d] and [..., keys, e]", q.shape(), k.shape(), v.shape())
	}
	leading := func(x Value) ir.Shape {
		s := stackShape(extendRank(x.shape(), rank))
		s.Rank -= 2
		return s
	}
	heads, groups := leading(q), broadcast("Attention", leading(k), leading(v))
	axis := max(rank-3, 0)
	groupCount := groups.Dims[axis]
	isGrouped := groupCount > 0 && heads.Dims[axis] > groupCount && heads.Dims[axis]%groupCount == 0
	if isGrouped {
		groups.Dims[axis] = 1
	}
	heads = broadcast("Attention", heads, groups)
	if groups = heads; isGrouped {
		groups.Dims[axis] = groupCount
	}
	expand := func(x Value, s ir.Shape) Value {
		s.Rank, s.Dims[rank-2], s.Dims[rank-1] = rank, int32(x.Dim(-2)), int32(x.Dim(-1))
		return x.broadcast(s)
	}
	return expand(q, heads), expand(k, groups), expand(v, groups)
}

// combineMasks returns Bias with −∞ where Mask excludes a key, in the form of the bias operand of [ir.Attention].
func (o AttentionOptions) combineMasks(zero Value, scores ir.Shape) Value {
	bias := cmp.Or(o.Bias, zero)
	if o.Mask.g != nil {
		bias = Where(o.Mask, bias, zero.g.constant(math.Inf(-1)))
	}
	if bias == zero {
		return zero
	}
	if broadcast("Attention", bias.shape(), scores) != scores {
		Failf("Attention", "a mask or bias of shape %v does not broadcast to the scores, %v", bias.shape(), scores)
	}
	s := extendRank(bias.shape(), scores.Rank)
	s.Dims[s.Rank-1] = scores.Dims[s.Rank-1]
	return bias.broadcast(s)
}

// attentionGrad returns the gradient of operand i of y, given that of y.
func attentionGrad(y Value, i int, g Value) Value {
	attr, shape := y.node().Attr, y.operand(i).shape()
	attr.Index = int32(i)
	if i == ir.AttentionBias {
		shape = y.shape()
		shape.Dims[shape.Rank-1] = int32(y.operand(ir.AttentionKeys).Dim(-2))
	}
	var in [ir.MaxArity]Value
	for j := range ir.Attention.Arity() {
		in[j] = y.operand(j)
	}
	in[ir.AttentionResultGrad] = g
	return y.g.addNode(ir.AttentionGrad, shape, attr, in[:]...)
}
