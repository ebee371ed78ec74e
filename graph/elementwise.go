package graph

import (
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// Detach returns v as a constant, through which no gradient flows.
func (v Value) Detach() Value { return elementwise(ir.Detach, v) }

// Abs returns |v|.
func (v Value) Abs() Value { return elementwise(ir.Abs, v) }

// Sign returns -1, 0 or 1.
func (v Value) Sign() Value { return elementwise(ir.Sign, v) }

// Sqrt returns √v.
func (v Value) Sqrt() Value { return elementwise(ir.Sqrt, v) }

// Exp returns eᵛ.
func (v Value) Exp() Value { return elementwise(ir.Exp, v) }

// Log returns the natural logarithm.
func (v Value) Log() Value { return elementwise(ir.Log, v) }

// Tanh returns the hyperbolic tangent.
func (v Value) Tanh() Value { return elementwise(ir.Tanh, v) }

// Sigmoid returns 1/(1 + e⁻ᵛ).
func (v Value) Sigmoid() Value { return elementwise(ir.Sigmoid, v) }

// Softplus returns log(1 + eᵛ), without overflow.
func (v Value) Softplus() Value { return elementwise(ir.Softplus, v) }

// Erf returns the error function.
func (v Value) Erf() Value { return elementwise(ir.Erf, v) }

// Sin returns the sine.
func (v Value) Sin() Value { return elementwise(ir.Sin, v) }

// Cos returns the cosine.
func (v Value) Cos() Value { return elementwise(ir.Cos, v) }

// Floor returns the largest integer that is at most v. Its gradient is 0.
func (v Value) Floor() Value { return elementwise(ir.Floor, v) }

// ReLU returns max(v, 0). Its gradient at 0 is 0.
func (v Value) ReLU() Value { return elementwise(ir.ReLU, v) }

// Add returns v + u.
func (v Value) Add(u Value) Value { return elementwise(ir.Add, v, u) }

// Sub returns v − u.
func (v Value) Sub(u Value) Value { return elementwise(ir.Sub, v, u) }

// Mul returns v·u, element by element.
func (v Value) Mul(u Value) Value { return elementwise(ir.Mul, v, u) }

// Div returns v/u.
func (v Value) Div(u Value) Value { return elementwise(ir.Div, v, u) }

// Max returns the larger of v and u. In a tie the gradient goes to v.
func (v Value) Max(u Value) Value { return elementwise(ir.Max, v, u) }

// Min returns the smaller of v and u. In a tie the gradient goes to v.
func (v Value) Min(u Value) Value { return elementwise(ir.Min, v, u) }

// Greater returns a mask: 1 where v > u, else 0.
func (v Value) Greater(u Value) Value { return elementwise(ir.Greater, v, u) }

// Equal returns a mask: 1 where v = u, else 0.
func (v Value) Equal(u Value) Value { return elementwise(ir.Equal, v, u) }

// Where returns a where mask is positive and b elsewhere.
func Where(mask, a, b Value) Value { return elementwise(ir.Where, mask, a, b) }

// Mask returns v where mask is positive and 0 elsewhere, even if v is infinite there.
func (v Value) Mask(mask Value) Value { return elementwise(ir.Mask, v, mask) }

// Neg returns −v.
func (v Value) Neg() Value { return v.scaleByConstant(-1) }

// Square returns v².
func (v Value) Square() Value { return v.Mul(v) }

// Scale returns k·v.
func (v Value) Scale(k float64) Value { return v.scalar(k).Mul(v) }

// Shift returns v + k.
func (v Value) Shift(k float64) Value { return v.Add(v.scalar(k)) }

// ClampMin returns max(v, low).
func (v Value) ClampMin(low float64) Value { return v.Max(v.scalar(low)) }

// Clamp returns v, limited to the interval from low to high.
func (v Value) Clamp(low, high float64) Value { return v.ClampMin(low).Min(v.scalar(high)) }

// Lerp returns v + t·(u − v).
func (v Value) Lerp(u, t Value) Value { return v.Add(t.Mul(u.Sub(v))) }

// Pow returns vᵖ. Unless p is an integer, v must not be negative. For p > 0 the gradient at 0 is 0.
func (v Value) Pow(p float64) Value {
	switch small := p == math.Trunc(p) && math.Abs(p) <= 16; {
	case p == 0:
		return v.scalar(1).broadcast(v.shape())
	case p < 0:
		return v.scalar(1).Div(v.Pow(-p))
	case !small:
		base, zero := v, v.Equal(v.g.constant(0))
		if p == math.Trunc(p) {
			base = v.Abs()
		}
		power := Where(zero, v.g.constant(0), base.Add(zero).Log().Scale(p).Exp())
		if math.Mod(p, 2) == 1 {
			return power.Mul(v.Sign())
		}
		return power
	}
	product := v
	for range int(p) - 1 {
		product = product.Mul(v)
	}
	return product
}

// Add returns the sum of its terms, of which there is at least one.
func Add(terms ...Value) Value {
	sum := terms[0]
	for _, term := range terms[1:] {
		sum = sum.Add(term)
	}
	return sum
}

func (v Value) scalar(k float64) Value {
	v.node() // reports an unset value
	return v.g.Scalar(k)
}

// scaleByConstant is Scale by a number that is compiled into the plan.
func (v Value) scaleByConstant(k float64) Value {
	v.node()
	return v.g.constant(k).Mul(v)
}

// elementwise records an elementwise operation, with NumPy's broadcasting.
func elementwise(op ir.Op, operands ...Value) Value {
	var (
		in    [3]Value
		shape ir.Shape
	)
	if widest, ok := areAligned(operands); ok {
		return operands[0].g.addNode(op, widest.Shape, ir.Attr{}, operands...)
	}
	n := copy(in[:], operands)
	for _, v := range operands {
		shape = broadcast(op.String(), shape, v.shape())
	}
	for i, v := range operands {
		if v.Rank() > 0 {
			in[i] = v.reshape(extendRank(v.shape(), shape.Rank))
		}
	}
	// Compute in the layout of a transposed operand, so that the transposes between layers cancel. A gradient instead
	// takes the layout of a dense operand, which is that of the forward pass.
	isDense := func(v Value) bool { return v.shape() == shape && v.node().Op != ir.Transpose }
	keepsLayout := in[0].g.isDifferentiating && slices.ContainsFunc(in[:n], isDense)
	for _, v := range in[:n] {
		if perm, ok := v.asTranspose(); ok && v.shape() == shape && !keepsLayout {
			for i, u := range in[:n] {
				in[i] = u.permute(perm.inverse())
			}
			return v.g.addNode(op, perm.inverse().apply(shape), ir.Attr{}, in[:n]...).permute(perm)
		}
	}
	return in[0].g.addNode(op, shape, ir.Attr{}, in[:n]...)
}

// areAligned reports whether the operands need no reshape: all but scalars have one shape, and none is transposed.
func areAligned(operands []Value) (widest *ir.Node, ok bool) {
	widest = operands[0].node()
	for _, v := range operands {
		switch n := v.node(); {
		case n.Op == ir.Transpose:
			return nil, false
		case widest.Shape.Rank == 0:
			widest = n
		case n.Shape.Rank > 0 && n.Shape != widest.Shape:
			return nil, false
		}
	}
	return widest, true
}

func broadcast(op string, a, b ir.Shape) ir.Shape {
	if a == b {
		return a
	}
	rank := max(a.Rank, b.Rank)
	out, other := extendRank(a, rank), extendRank(b, rank)
	for i, d := range other.Dims[:rank] {
		switch {
		case out.Dims[i] == 1:
			out.Dims[i] = d
		case d != 1 && d != out.Dims[i]:
			Failf(op, "shapes %v and %v do not match", a, b)
		}
	}
	return out
}

// extendRank prepends axes of length 1 to s, up to the given rank.
func extendRank(s ir.Shape, rank int32) ir.Shape {
	out := ir.Shape{Rank: rank}
	for i := range rank - s.Rank {
		out.Dims[i] = 1
	}
	copy(out.Dims[rank-s.Rank:], s.Dims[:s.Rank])
	return out
}
