package graph

import "github.com/starling/starling/internal/engine/ir"

// Dropout zeroes each element with the given probability, and scales the rest to keep the mean.
func (v Value) Dropout(rate float64) Value {
	scale := dropoutScale(rate)
	switch perm, isTransposed := v.asTranspose(); {
	case rate == 0:
		return v
	case v.Rank() <= 2: // one vector for each example, whose samples cost less than the layer that computed it
		return v.Scale(scale).Mask(v.g.Uniform(v.Shape()...).Shift(-rate))
	case isTransposed:
		return v.operand(0).Dropout(rate).permute(perm)
	}
	rowSeeds, columnSeeds := v.g.drawSeeds(v.shape())
	return v.Mul(v.g.addNode(ir.DropoutMask, v.shape(), ir.Attr{}, rowSeeds, columnSeeds, v.g.Scalar(scale)))
}

func dropoutScale(rate float64) float64 {
	if !(rate >= 0 && rate < 1) {
		Failf("Dropout", "the rate is %v; it must be at least 0 and below 1", rate)
	}
	return 1 / (1 - rate)
}

// drawSeeds returns the operands of an [ir.DropoutMask] of shape s: a sample for each index of the last axis, and one for
// each vector along it.
func (g *Graph) drawSeeds(s ir.Shape) (rowSeeds, columnSeeds Value) {
	rows, width := s.Ints(), int(s.Dims[s.Rank-1])
	rows[s.Rank-1] = 1
	return g.Uniform(rows...), g.Uniform(width).reshape(extendRank(ir.ShapeOf(width), s.Rank))
}
