package onnx

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	operators["MatMul"] = func(n node) *value { return n.matMul(n.in(0), n.in(1)) }
	operators["Gemm"] = node.gemm
}

func (n node) gemm() *value {
	operand := func(i int, flag string) *value {
		if attr(n, flag, 0) != 0 {
			return n.transpose(n.in(i), 1, 0)
		}
		return n.in(i)
	}
	scaled := func(x *value, factor string) *value {
		if k := attr(n, factor, 1.0); k != 1 {
			return n.applyElementwise(mul, x, &value{data: []float64{k}})
		}
		return x
	}
	y := scaled(n.matMul(operand(0, "transA"), operand(1, "transB")), "alpha")
	if !n.hasInput(2) {
		return y
	}
	return n.applyElementwise(add, y, scaled(n.in(2), "beta"))
}

// matMul implements NumPy's matmul.
func (c *compiler) matMul(a, b *value) *value {
	switch {
	case a.rank() == 0 || b.rank() == 0:
		failf("cannot multiply %v by %v", a.shape, b.shape)
	case b.rank() == 1:
		return c.squeeze(c.matMul(a, c.unsqueeze(b, 1)), -1)
	case a.rank() == 1:
		return c.squeeze(c.matMul(c.unsqueeze(a, 0), b), -2)
	}
	c.rejectBatchAxis(a, a.rank()-1)
	c.rejectBatchAxis(b, axesFrom(b, -2)...)
	matMul := func(_ nn.Params, in []graph.Value) graph.Value { return in[0].MatMul(in[1]) }
	if b.rank() == 2 && !b.isBatched() {
		y := c.emit(a.batchAxis, matMul, a, b)
		c.steps[y.step].IsLinear = a.isBatched() && !b.isConstant()
		return y
	}
	stack := broadcast(a.shape[:a.rank()-2], b.shape[:b.rank()-2])
	pair := []*value{a, b}
	for i, v := range pair {
		pair[i] = c.expand(v, append(slices.Clone(stack), 1, 1))
	}
	at := a.batchAxis
	if at.fromEnd != 2 || b.isBatched() { // otherwise the batch axis is a's row axis, which b lacks
		at = c.unifyBatchAxis(pair)
	}
	if a.isBatched() != b.isBatched() || a.isBatched() && len(stack) == 0 {
		matMul = func(_ nn.Params, in []graph.Value) graph.Value {
			unstackAll(in)
			return restack(in[0].MatMul(in[1]))
		}
	}
	return c.emit(at, matMul, pair...)
}
