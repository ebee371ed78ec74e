package onnx

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
)

// A reduction removes some axes of a value.
type reduction func(x graph.Value, axes ...int) graph.Value

func init() {
	for op, f := range map[string]struct {
		trace reduction
		fold  func(a, b float64) float64
	}{
		"ReduceMean": {trace: graph.Value.Mean}, "ReduceL2": {trace: graph.Value.Norm},
		"ReduceSum":  {graph.Value.Sum, func(a, b float64) float64 { return a + b }},
		"ReduceProd": {fold: func(a, b float64) float64 { return a * b }},
		"ReduceMax":  {graph.Value.ReduceMax, math.Max},
		"ReduceMin":  {func(x graph.Value, axes ...int) graph.Value { return x.Neg().ReduceMax(axes...).Neg() }, math.Min},
	} {
		operators[op] = func(n node) *value {
			x, axes := n.in(0), n.intList(1, "axes")
			if len(axes) == 0 {
				requireAttr(n, "noop_with_empty_axes", 0)
				axes = indexRange(x.rank())
			}
			if axes = normalizeAxes(axes, x.rank()); f.fold != nil && len(x.data) > 0 {
				return n.dropAxes(n.foldReduction(x, f.fold, axes), axes)
			}
			if f.trace == nil {
				failf("it is supported only for constants")
			}
			n.checkBatchOfOne(x, axes)
			return n.dropAxes(n.reduce(x, f.trace, axes), axes)
		}
	}
	for op, f := range map[string]reduction{"GlobalAveragePool": graph.Value.Mean, "GlobalMaxPool": graph.Value.ReduceMax} {
		operators[op] = func(n node) *value { return n.reduce(n.in(0), f, axesFrom(n.in(0), 2)) }
	}
	operators["Softmax"] = func(n node) *value { return n.softmax(graph.Value.Softmax) }
	operators["LogSoftmax"] = func(n node) *value { return n.softmax(graph.Value.LogSoftmax) }
	operators["CumSum"] = node.cumSum
	operators["ArgMax"] = func(n node) *value { return n.findExtremum(1) }
	operators["ArgMin"] = func(n node) *value { return n.findExtremum(-1) }
}

// axesFrom returns the given axis of x and all later ones.
func axesFrom(x *value, axis int) []int { return indexRange(x.rank())[x.axis(axis):] }

// checkBatchOfOne is [compiler.rejectBatchAxis] for a file whose batch size is 1 or dynamic. There, axis 0 is known to
// be the batch axis only if no axis outside axes has length 1.
func (n node) checkBatchOfOne(x *value, axes []int) {
	if n.batchSize > 1 || !x.isBatched() || !slices.Contains(axes, 0) || x.shape[0] != 1 {
		return
	}
	for axis, length := range x.shape {
		if length == 1 && !slices.Contains(axes, axis) {
			return
		}
	}
	n.reject("%s in node %q: %s; leave axis 0 out of it", n.proto.Op, getNodeName(n.proto), mixesExamples)
}

// reduce keeps the axes, at length 1.
func (c *compiler) reduce(x *value, f reduction, axes []int) *value {
	return c.applyAlong(x, func(x graph.Value, axes ...int) graph.Value {
		shape := x.Shape()
		for _, axis := range axes {
			shape[axis] = 1
		}
		return f(x, axes...).Reshape(shape...)
	}, axes...)
}

func (n node) softmax(f func(graph.Value) graph.Value) *value {
	x, axis := n.in(0), n.getSoftmaxAxis()
	if n.Opset < 13 { // older opsets flatten the axes from axis on
		x = n.reshape(x, append(slices.Clone(x.shape[:axis]), countElements(x.shape[axis:])))
	}
	n.checkBatchOfOne(x, []int{axis})
	y := n.applyAlong(x, func(x graph.Value, axes ...int) graph.Value { return operator.AlongAxis(x, axes[0], f) }, axis)
	return n.reshape(n.markActivation(y), n.in(0).shape)
}

func (n node) getSoftmaxAxis() int {
	if n.Opset < 13 {
		return n.in(0).axis(attr(n, "axis", 1))
	}
	return n.in(0).axis(attr(n, "axis", -1))
}

func (n node) cumSum() *value {
	requireAttr(n, "exclusive", 0)
	requireAttr(n, "reverse", 0)
	x := n.in(0)
	axis := x.axis(int(n.scalarInput(1, 0)))
	if !x.isConstant() {
		n.checkBatchOfOne(x, []int{axis})
		return n.applyAlong(x, func(x graph.Value, axes ...int) graph.Value { return x.CumulativeSum(axes[0]) }, axis)
	}
	sums, stride := n.generateConstant(x.shape, x.isInteger, x.element), countElements(x.shape[axis+1:])
	for i := range sums.data {
		if i/stride%x.shape[axis] > 0 {
			sums.data[i] += sums.data[i-stride]
		}
	}
	return sums
}

// findExtremum lowers ArgMax, or ArgMin if sign is -1.
func (n node) findExtremum(sign float64) *value {
	requireAttr(n, "select_last_index", 0)
	axes := []int{n.in(0).axis(attr(n, "axis", 0))}
	n.checkBatchOfOne(n.in(0), axes)
	return n.dropAxes(n.reduce(n.in(0), func(x graph.Value, axes ...int) graph.Value { return operator.ArgMax(x.Scale(sign), axes[0]) }, axes), axes)
}

// dropAxes removes the reduced axes of y, unless the node keeps them.
func (n node) dropAxes(y *value, axes []int) *value {
	if attr(n, "keepdims", 1) == 0 {
		return n.squeeze(y, axes...)
	}
	return y
}

// foldReduction reduces a constant by a binary function, and keeps the axes at length 1.
func (c *compiler) foldReduction(x *value, f func(a, b float64) float64, axes []int) *value {
	for _, axis := range axes {
		operand := x
		x = c.generateConstant(withDim(x.shape, axis, 1), x.isInteger, func(at []int) float64 {
			result := operand.element(at)
			for at[axis] = 1; at[axis] < operand.shape[axis]; at[axis]++ {
				result = f(result, operand.element(at))
			}
			return result
		})
	}
	return x
}
