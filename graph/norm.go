package graph

import "github.com/starling/starling/internal/engine/ir"

// LayerNorm returns (v − mean)/√(variance + eps)·weight + bias, with the mean and variance taken along the last axis.
// weight and bias broadcast, and either may be the zero Value.
func (v Value) LayerNorm(weight, bias Value, eps float64) Value {
	return v.normalize(ir.LayerNorm, weight, bias, eps)
}

// RMSNorm returns v/√(mean(v²) + eps)·weight, with the mean taken along the last axis. weight may be the zero Value.
func (v Value) RMSNorm(weight Value, eps float64) Value {
	return v.normalize(ir.RMSNorm, weight, Value{}, eps)
}

func (v Value) normalize(op ir.Op, weight, bias Value, eps float64) Value {
	if v.Rank() == 0 || v.Dim(-1) < 0 {
		Failf(op.String(), "shape %v needs a last axis that does not depend on the batch size", v.shape())
	}
	y := v.mapRows(func(rows Value) Value { return v.g.addNode(op, rows.shape(), ir.Attr{Value: float32(eps)}, rows) })
	if weight.g != nil {
		y = y.Mul(weight)
	}
	if bias.g != nil {
		y = y.Add(bias)
	}
	return y
}

// mapRows applies f, which treats each vector along the last axis independently. If v is a transpose that keeps that
// axis, f runs in the layout of its operand, so that the transposes between layers cancel.
func (v Value) mapRows(f func(Value) Value) Value {
	if perm, ok := v.asTranspose(); ok && int(perm[v.Rank()-1]) == v.Rank()-1 {
		return f(v.operand(0)).permute(perm)
	}
	return f(v)
}

// normSecondDerivative maps g, the gradient of y, to that of operand i. y is a LayerNormGrad or an RMSNormGrad.
func normSecondDerivative(y Value, i int, g Value) Value {
	n, first, x := *y.node(), y.operand(0), y.operand(1)
	projected := y.g.addNode(n.Op, n.Shape, n.Attr, g, x) // the Jacobian is symmetric
	if i == 0 {
		return projected
	}
	if n.Op == ir.LayerNormGrad {
		x = x.Sub(x.MeanKeepDims(-1))
	}
	meanProduct := func(a, b Value) Value { return a.Mul(b).MeanKeepDims(-1) }
	sum := Add(x.Mul(meanProduct(g, y)), projected.Mul(meanProduct(first, x)), y.Mul(meanProduct(g, x)))
	return sum.Div(meanProduct(x, x).Add(y.g.constant(float64(n.Value)))).Neg()
}
