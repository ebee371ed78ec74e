package graph

import (
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// Grad returns the gradient of a scalar loss with respect to each of the given values. Where the loss does not
// depend on one, its gradient is the zero Value. A reshaped or transposed value is identified with its operand.
// See also [Graph.EnableDPSGD].
func Grad(loss Value, wrt ...Value) []Value {
	if loss.Rank() != 0 {
		Failf("Grad", "the loss has shape %v; reduce it to a scalar, as with Mean", loss.shape())
	}
	if loss.g.dpsgd != nil {
		return computePrivateGrad(loss, wrt)
	}
	return backpropagate(loss, wrt)
}

func backpropagate(loss Value, wrt []Value) []Value {
	g := loss.g
	// A node that depends on wrt starts as pending; it stays so if the loss does not depend on it.
	pending := Value{id: -1}
	grads := slices.Grow(g.grads[:0], len(g.program.Nodes))[:len(g.program.Nodes)]
	clear(grads)
	g.grads = grads
	for _, v := range wrt {
		if v.g != g {
			Failf("Grad", "a value belongs to another step")
		}
		grads[v.source().id] = pending
	}
	for id := range loss.id + 1 {
		if n := &g.program.Nodes[id]; slices.ContainsFunc(differentiableInputs(n), func(in ir.ID) bool { return grads[in] == pending }) {
			grads[id] = pending
		}
	}

	g.isDifferentiating = true
	defer func() { g.isDifferentiating = false }()
	grads[loss.id] = g.constant(1)
	for id := loss.id; id >= 0; id-- {
		if grads[id].g == nil {
			continue
		}
		n := g.program.Nodes[id]
		for i, in := range differentiableInputs(&n) {
			if grads[in] == (Value{}) {
				continue
			}
			term := derivative(g.value(id), i, grads[id]).unbroadcast(g.program.Nodes[in].Shape)
			if grads[in] != pending {
				term = grads[in].Add(term)
			}
			grads[in] = term
		}
	}

	out := make([]Value, len(wrt))
	for i, v := range wrt {
		if grad := grads[v.source().id]; grad.g != nil {
			out[i] = v.applyLayout(grad)
		}
	}
	return out
}

// source returns v without its outer reshapes and transposes. Later operations may read it instead of v.
func (v Value) source() Value {
	for v.node().Op == ir.Transpose || v.node().Op == ir.Reshape {
		v = v.operand(0)
	}
	return v
}

// applyLayout applies to u the reshapes and transposes that lead from v's source to v.
func (v Value) applyLayout(u Value) Value {
	switch n := *v.node(); n.Op {
	case ir.Transpose:
		return v.operand(0).applyLayout(u).permute(n.Perm)
	case ir.Reshape:
		return v.operand(0).applyLayout(u).reshape(n.Shape)
	}
	return u
}

// differentiableInputs returns the leading operands of n through which a gradient flows.
func differentiableInputs(n *ir.Node) []ir.ID {
	switch n.Op {
	case ir.Detach, ir.Sign, ir.Floor, ir.Greater, ir.Equal, ir.DropoutMask:
		return nil
	case ir.Mask, ir.Gather, ir.Scatter, ir.GatherElements, ir.ScatterElements, ir.CrossEntropy:
		return n.In[:1]
	case ir.Attention:
		return n.In[:ir.AttentionBias+1]
	case ir.Mul:
		if n.In[0] == n.In[1] { // a square
			return n.In[:1]
		}
	}
	return n.Inputs()
}

// derivative maps g, the gradient of y, to that of y's i-th operand. If that operand was broadcast, the result still
// has y's shape.
func derivative(y Value, i int, g Value) Value {
	n := *y.node()
	x, other := y.operand(i), y.operand(max(1-i, 0))
	one := func() Value { return y.g.constant(1) }
	backward := func(op ir.Op, in ...Value) Value { return y.g.addNode(op, x.shape(), n.Attr, in...) }

	switch n.Op {
	case ir.Abs:
		return g.Mul(x.Sign())
	case ir.Sqrt:
		return g.Div(y).scaleByConstant(0.5)
	case ir.Exp:
		return g.Mul(y)
	case ir.Log:
		return g.Div(x)
	case ir.Tanh:
		return g.Mul(one().Sub(y.Square()))
	case ir.Sigmoid:
		return g.Mul(y).Mul(one().Sub(y))
	case ir.Softplus:
		return g.Mul(x.Sigmoid())
	case ir.Erf:
		return g.Mul(x.Square().Neg().Exp()).scaleByConstant(2 / math.SqrtPi)
	case ir.Sin:
		return g.Mul(x.Cos())
	case ir.Cos:
		return g.Mul(x.Sin()).Neg()
	case ir.GELU:
		return elementwise(ir.GELUGrad, g, x)
	case ir.GELUTanh:
		return elementwise(ir.GELUTanhGrad, g, x)
	case ir.SiLU:
		return elementwise(ir.SiLUGrad, g, x)
	case ir.GELUGrad, ir.GELUTanhGrad, ir.SiLUGrad:
		return activationSecondDerivative(y, i, g)
	case ir.ReLU:
		return g.Mask(y)
	case ir.Add, ir.Broadcast:
		return g
	case ir.Sub:
		if i == 0 {
			return g
		}
		return g.unbroadcast(x.shape()).Neg()
	case ir.Mul:
		if other == x {
			g = g.scaleByConstant(2)
		}
		return g.Mul(other)
	case ir.Div:
		if i == 0 {
			return g.Div(other)
		}
		return g.Mul(y).unbroadcast(x.shape()).Div(x).Neg()
	case ir.Max, ir.Min:
		return maskGradient(y.operand(0).Equal(y), i == 0, g)
	case ir.Mask:
		return g.Mask(other)
	case ir.Where:
		if i == 0 {
			return y.g.constant(0).broadcast(x.shape())
		}
		return maskGradient(y.operand(0), i == 1, g)

	case ir.Reshape:
		return g.reshape(x.shape())
	case ir.Transpose:
		return g.permute(permutation(n.Perm).inverse())
	case ir.Slice:
		axis, from := int(n.Axis), int(n.From)
		return g.Pad(axis, from, x.Dim(axis)-from-y.Dim(axis))
	case ir.Pad, ir.Concat:
		axis, from := int(n.Axis), int(n.From)
		if i == 1 {
			from = other.Dim(axis)
		}
		return g.Slice(axis, from, from+x.Dim(axis))
	case ir.GatherElements:
		return backward(ir.ScatterElements, g, other)
	case ir.ScatterElements:
		return backward(ir.GatherElements, g, other)
	case ir.PrefixSum:
		return backward(ir.SuffixSum, g)
	case ir.SuffixSum:
		return backward(ir.PrefixSum, g)
	case ir.Gather:
		return backward(ir.Scatter, g, other)
	case ir.Scatter:
		return backward(ir.Gather, g, other)

	case ir.Sum:
		return g.broadcast(x.shape())
	case ir.ReduceMax:
		isMaximum := x.Equal(y)
		return g.Div(isMaximum.reduce(ir.Sum, n.Axes)).Mask(isMaximum)
	case ir.LogSoftmax:
		return g.Sub(y.Exp().Mul(g.reduce(ir.Sum, 1<<(y.Rank()-1))))
	case ir.CrossEntropy:
		return backward(ir.CrossEntropyGrad, x, other, g)

	case ir.LayerNorm:
		return backward(ir.LayerNormGrad, g, x)
	case ir.RMSNorm:
		return backward(ir.RMSNormGrad, g, x)
	case ir.LayerNormGrad, ir.RMSNormGrad:
		return normSecondDerivative(y, i, g)
	case ir.Attention:
		return attentionGrad(y, i, g)

	case ir.MatMul:
		return matMulGrad(n.Transposed, i, g, other)
	case ir.Conv, ir.ConvInputGrad, ir.MaxPool, ir.AvgPool, ir.Resample:
		return spatialDerivative(y, i, g)
	case ir.Moments, ir.Rescale:
		return channelNormDerivative(y, i, g)
	case ir.LSTM, ir.GRU:
		return recurrenceGrad(y, i, g)
	}
	Failf("Grad", "%v has no derivative; for a first-order method, Detach the inner gradient", n.Op)
	return Value{}
}

// maskGradient returns g where the sign of mask agrees with positive, and 0 elsewhere.
func maskGradient(mask Value, positive bool, g Value) Value {
	if positive {
		return g.Mask(mask)
	}
	return Where(mask, g.g.constant(0), g)
}

// matMulGrad returns the gradient of operand i of a matrix multiplication, in that operand's layout.
func matMulGrad(flip ir.Transposition, i int, g, other Value) Value {
	a, b := flip&ir.TransposeA, flip&ir.TransposeB
	switch {
	case i == 0 && a == 0:
		return matMul(g, other, b^ir.TransposeB)
	case i == 0:
		return matMul(other, g, b>>1|ir.TransposeB)
	case b == 0:
		return matMul(other, g, a^ir.TransposeA)
	}
	return matMul(g, other, ir.TransposeA|a<<1)
}

// recurrenceGrad differentiates an LSTM or a GRU. Backpropagation through time gives the gradient of the gates; that of
// the weights is then one matrix multiplication with the previous hidden states.
func recurrenceGrad(tape Value, i int, g Value) Value {
	w := tape.operand(1)
	steps, h := tape.Dim(1), w.Dim(1)
	op := ir.LSTMGrad
	if tape.node().Op == ir.GRU {
		op = ir.GRUGrad
	}
	gates := g.g.addNode(op, ir.ShapeOf(tape.Dim(0), steps, 4*h), ir.Attr{}, g.Slice(2, 0, h), tape, w)
	switch {
	case i == 0:
		return gates.Slice(2, 0, w.Dim(0))
	case i == 2:
		return gates.Slice(2, 3*h, 4*h).Sum(0, 1)
	case op == ir.GRUGrad:
		gates = Concat(2, gates.Slice(2, 0, 2*h), gates.Slice(2, 3*h, 4*h))
	}
	before := tape.Slice(2, 0, h).Pad(1, 1, 0).Slice(1, 0, steps)
	return matMul(gates.asMatrix(), before.asMatrix(), ir.TransposeA)
}

// unbroadcast sums v over the axes along which a value of shape s was repeated to match it.
func (v Value) unbroadcast(s ir.Shape) Value {
	if v.shape() == s {
		return v
	}
	var axes ir.Axes
	wide := extendRank(s, v.shape().Rank)
	for i, d := range wide.Dims[:wide.Rank] {
		if d == 1 {
			axes |= 1 << i
		}
	}
	return v.reduce(ir.Sum, axes).reshape(s)
}
