package graph

import (
	"github.com/starling/starling/internal/dpsgd"
	"github.com/starling/starling/internal/engine/ir"
)

// An exampleView rewrites the values of a graph with a leading axis that runs over the examples.
type exampleView struct {
	*dpsgd.Analysis
	lifted ir.Interner[ir.ID, Value]
}

func prependBatch(s ir.Shape) ir.Shape { return shapeOf("Grad", append([]int{Batch}, s.Ints()...)) }

// isolateBatch reshapes a per-example value to [outer, batch, inner].
func (v Value) isolateBatch(runLength int) Value {
	inner := runLength * dpsgd.ComputeBatchStride(v.shape())
	return v.Reshape(v.shape().Size(1)/inner, Batch, inner)
}

// moveBatchFirst returns a per-example value as [batch, ...the shape that it has for a batch of one].
func (v Value) moveBatchFirst(runLength int) Value {
	shape := prependBatch(v.shape().At(1))
	if isolated := v.isolateBatch(runLength); isolated.Dim(0) > 1 {
		v = isolated.Transpose(1, 0, 2)
	}
	return v.reshape(shape)
}

// scaleExamples multiplies each example's part of v by its factor.
func (v Value) scaleExamples(factors Value, runLength int) Value {
	return v.isolateBatch(runLength).Mul(factors.Reshape(1, Batch, 1)).reshape(v.shape())
}

// lift returns, for a value without a batch axis, what it would be for each example alone: [batch, ...v's shape].
func (e *exampleView) lift(v Value) Value {
	return e.lifted.Intern(v.id, func() Value {
		n, d := *v.node(), e.Get(v.id)
		switch {
		case d.Kind == dpsgd.Independent:
			return v.broadcast(prependBatch(n.Shape))
		case n.Op == ir.BatchSize:
			return v.g.constant(1).Broadcast(Batch)
		case n.Op == ir.ConvFilterGrad || n.Op == ir.RescaleCoefficientGrad:
			return liftImageSum(v, d.RunLength)
		}
		operands := make([]Value, n.Op.Arity())
		for i := range operands {
			switch x := v.operand(i); {
			case e.Get(x.id).Kind == dpsgd.PerExample:
				operands[i] = x.moveBatchFirst(d.RunLength)
			case !n.Op.Elementwise() && n.Op != ir.Broadcast:
				operands[i] = e.lift(x)
			case e.Get(x.id).Kind == dpsgd.Independent:
				operands[i] = x
			default:
				operands[i] = e.lift(x).reshape(prependBatch(extendRank(x.shape(), n.Shape.Rank)))
			}
		}
		lifted := liftOperation(&n, operands)
		if d.Kind == dpsgd.Count && d.RunLength > 0 { // an example without labels has the loss 0, and not 0/0
			return lifted.Max(v.g.constant(1))
		}
		return lifted
	})
}

// liftOperation applies n to each example of the operands.
func liftOperation(n *ir.Node, operands []Value) Value {
	x, shape, attr := operands[0], prependBatch(n.Shape), n.Attr
	switch n.Op {
	case ir.Reshape:
		return x.reshape(shape)
	case ir.Broadcast:
		return x.broadcast(shape)
	case ir.Transpose:
		order := identity
		for i, axis := range n.Perm[:n.Shape.Rank] {
			order[i+1] = axis + 1
		}
		return x.permute(order)
	case ir.Sum, ir.ReduceMax:
		return x.reduce(n.Op, n.Axes<<1)
	case ir.MatMul:
		return matMul(x, operands[1], n.Transposed)
	case ir.Gather:
		return x.g.addNode(ir.GatherElements, shape, ir.Attr{Axis: 1}, x, operands[1].Unsqueeze(-1).broadcast(shape))
	case ir.Scatter:
		return x.g.addNode(ir.ScatterElements, shape, ir.Attr{Axis: 1}, x, operands[1].Unsqueeze(-1).broadcast(x.shape()))
	case ir.Slice, ir.Pad, ir.Concat, ir.GatherElements, ir.ScatterElements, ir.PrefixSum, ir.SuffixSum, ir.Resample, ir.ResampleGrad:
		attr.Axis++
		fallthrough
	case ir.LayerNormGrad, ir.RMSNormGrad:
		return x.g.addNode(n.Op, shape, attr, operands...)
	}
	if !n.Op.Elementwise() {
		Failf("Grad", "example-level privacy does not support %v of a count over the batch", n.Op)
	}
	return elementwise(n.Op, operands...)
}

// liftImageSum is [exampleView.lift] for the gradient of filters, or of a norm's coefficients.
func liftImageSum(v Value, runLength int) Value {
	n, g, x := *v.node(), v.operand(0), v.operand(1)
	shape := shapeOf("Grad", []int{g.Dim(0), n.Shape.Size(1)})
	var byImage Value
	if n.Op == ir.ConvFilterGrad {
		byImage = v.g.addNode(ir.ConvExampleGrad, shape, n.Attr, g, x)
	} else {
		byImage = v.g.addNode(n.Op, shape, n.Attr, g, x, v.operand(2).broadcast(shape))
	}
	return byImage.moveBatchFirst(runLength).Sum(1).reshape(prependBatch(n.Shape))
}
