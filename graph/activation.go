package graph

import (
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// GELU returns v·Φ(v), where Φ is the standard normal distribution function.
func (v Value) GELU() Value { return elementwise(ir.GELU, v) }

// GELUTanh returns the approximation of [Value.GELU] by a hyperbolic tangent.
func (v Value) GELUTanh() Value { return elementwise(ir.GELUTanh, v) }

// SiLU returns v·sigmoid(v).
func (v Value) SiLU() Value { return elementwise(ir.SiLU, v) }

// activationSecondDerivative maps g, the gradient of y, to that of operand i. y is the gradient of an activation.
func activationSecondDerivative(y Value, i int, g Value) Value {
	op, first, x := y.node().Op, y.operand(0), y.operand(1)
	if i == 0 {
		return elementwise(op, g, x)
	}
	g, square := g.Mul(first), x.Square()
	if op == ir.GELUGrad {
		return g.Mul(square.Scale(-0.5).Exp()).Mul(square.Shift(-2)).Scale(-1 / math.Sqrt(2*math.Pi))
	}
	// The others are x·sigmoid(u) for u = a·x + b·x³.
	a, b := 1.0, 0.0
	if op == ir.GELUTanhGrad {
		a, b = ir.GELUTanhLinear, ir.GELUTanhCubic
	}
	sigmoid, slope := x.Mul(square.Scale(b).Shift(a)).Sigmoid(), square.Scale(3*b).Shift(a)
	sum := square.Scale(12 * b).Shift(2 * a).Add(x.Mul(slope.Square()).Mul(sigmoid.Scale(-2).Shift(1)))
	return g.Mul(sigmoid.Sub(sigmoid.Square())).Mul(sum)
}
