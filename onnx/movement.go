package onnx

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/nn"
)

// This file has the data movement operations, for both constants and traced values.

func (c *compiler) reshape(x *value, shape []int) (y *value) {
	if countElements(shape) != countElements(x.shape) {
		failf("shape %v cannot become %v", x.shape, shape)
	}
	if x.isBatched() {
		shape = extendRank(shape, 1) // the examples need an axis
	}
	if !slices.Equal(shape, x.shape) {
		x = x.root()
	}
	switch {
	case slices.Equal(shape, x.shape):
		return x
	case x.isConstant():
		y = &value{shape: shape, data: x.data}
	default:
		at, traced := c.batchAxisAfterReshape(x, shape), shape
		if x.isBatched() {
			traced = stackedShape(c.exampleShape(&value{shape: shape, batchAxis: at}))
		}
		y = c.emit(at, func(_ nn.Params, in []graph.Value) graph.Value { return in[0].Reshape(traced...) }, x)
	}
	y.source, y.isInteger = x, x.isInteger
	return y
}

// batchAxisAfterReshape returns the batch axis of x once it is reshaped to shape.
func (c *compiler) batchAxisAfterReshape(x *value, shape []int) batchAxis {
	if !x.isBatched() || c.batchSize == 1 {
		return x.batchAxis
	}
	stride := x.batchAxis.inner * countElements(x.shape[x.rank()-x.batchAxis.fromEnd+1:])
	for axis := range shape {
		if after := countElements(shape[axis+1:]); stride%after == 0 && shape[axis]*after%(stride*c.batchSize) == 0 {
			return batchAxis{len(shape) - axis, stride / after}
		}
	}
	failf(mixesExamples)
	return batchAxis{}
}

func (c *compiler) transpose(x *value, permutation ...int) *value {
	var (
		shape, nonUnitAxes []int
		at                 = x.batchAxis
	)
	for i, axis := range permutation {
		if len(permutation) != x.rank() || x.axis(axis) != axis || slices.Index(permutation, axis) != i {
			failf("%v is not a permutation of the axes of %v", permutation, x.shape)
		}
		if shape = append(shape, x.shape[axis]); c.exampleShape(x)[axis] > 1 {
			nonUnitAxes = append(nonUnitAxes, axis)
		}
		if axis == x.rank()-x.batchAxis.fromEnd {
			at.fromEnd = x.rank() - i
		}
	}
	if x.isConstant() {
		from := make([]int, x.rank())
		return c.generateConstant(shape, x.isInteger, func(to []int) float64 {
			for i, axis := range permutation {
				from[axis] = to[i]
			}
			return x.element(from)
		})
	}
	run := func(_ nn.Params, in []graph.Value) graph.Value { return in[0].Transpose(permutation...) }
	switch unstacked := append([]int{0}, shiftAxes(permutation)...); {
	case len(permutation) == 0:
		return x
	case !x.isBatched() || permutation[0] == 0:
	case slices.IsSorted(nonUnitAxes): // the memory layout of an example is unchanged
		traced := stackedShape(c.exampleShape(&value{shape: shape, batchAxis: at}))
		run = func(_ nn.Params, in []graph.Value) graph.Value { return in[0].Reshape(traced...) }
	case x.rank() == ir.MaxRank:
		run = transposeMerged(c.exampleShape(x), permutation, stackedShape(c.exampleShape(&value{shape: shape, batchAxis: at})))
	default:
		run = func(_ nn.Params, in []graph.Value) graph.Value {
			return restack(unstack(in[0]).Transpose(unstacked...))
		}
	}
	y := c.emit(at, run, x)
	if y.isInteger = x.isInteger; slices.IsSorted(nonUnitAxes) {
		y.logits, y.activation = x.root().logits, x.root().activation
	}
	return y
}

// transposeMerged returns a step that transposes examples with the axes merged that stay adjacent, which leaves an axis
// for the batch.
func transposeMerged(example, permutation, result []int) func(nn.Params, []graph.Value) graph.Value {
	merged, firstAxes, order := []int{graph.Batch}, []int{-1}, []int{0}
	for axis, length := range example {
		if axis > 0 && slices.Index(permutation, axis) == slices.Index(permutation, axis-1)+1 {
			merged[len(merged)-1] *= length
		} else {
			merged, firstAxes = append(merged, length), append(firstAxes, axis)
		}
	}
	for _, axis := range permutation {
		if i := slices.Index(firstAxes, axis); i >= 0 {
			order = append(order, i)
		}
	}
	return func(_ nn.Params, in []graph.Value) graph.Value {
		return in[0].Reshape(merged...).Transpose(order...).Reshape(result...)
	}
}

// slice returns the half-open range [from, to) of an axis.
func (c *compiler) slice(x *value, axis, from, to int) *value {
	switch {
	case from < 0 || to < from || to > x.shape[axis]:
		failf("axis %d of %v has no range [%d:%d]", axis, x.shape, from, to)
	case to-from == x.shape[axis]:
		return x
	case x.isConstant() || from == to:
		return c.generateConstant(withDim(x.shape, axis, to-from), x.isInteger, func(at []int) float64 {
			at[axis] += from
			return x.element(at)
		})
	case x.slice.operand != nil && x.slice.axis == axis:
		return c.slice(x.slice.operand, axis, x.slice.from+from, x.slice.from+to)
	}
	start := 0
	for _, part := range x.parts {
		end := start + part.shape[x.concatAxis]
		if x.concatAxis == axis && start <= from && to <= end && part.batchAxis == x.batchAxis {
			return c.slice(part, axis, from-start, to-start)
		}
		start = end
	}
	y := c.applyAlong(x, func(x graph.Value, axes ...int) graph.Value { return x.Slice(axes[0], from, to) }, axis)
	y.slice, y.isInteger = sliceInfo{x, axis, from, to}, x.isInteger
	return y
}

func (c *compiler) concat(axis int, values ...*value) *value {
	var parts []*value
	for _, v := range values {
		if v.rank() != values[0].rank() || !slices.Equal(withDim(v.shape, axis, 0), withDim(values[0].shape, axis, 0)) {
			failf("cannot concatenate %v and %v along axis %d", values[0].shape, v.shape, axis)
		}
		if last := len(parts) - 1; last >= 0 && areAdjacent(parts[last].slice, v.slice, axis) {
			parts[last] = c.slice(v.slice.operand, axis, parts[last].slice.from, v.slice.to)
		} else if v.shape[axis] > 0 {
			parts = append(parts, v)
		}
	}
	switch {
	case len(parts) == 0:
		return values[0]
	case len(parts) == 1:
		return parts[0]
	case len(parts) > 4: // concatenation is pairwise, so a balanced tree copies O(n log n) parts
		return c.concat(axis, c.concat(axis, parts[:len(parts)/2]...), c.concat(axis, parts[len(parts)/2:]...))
	case !slices.ContainsFunc(parts, func(v *value) bool { return !v.isConstant() }):
		return c.concatConstants(axis, parts)
	}
	in := slices.Clone(parts)
	for _, v := range in {
		c.rejectBatchAxis(v, axis)
	}
	at := c.unifyBatchAxis(in)
	join := func(_ nn.Params, in []graph.Value) graph.Value { return graph.Concat(axis, in...) }
	if at != (batchAxis{}) && (axis == 0 || slices.ContainsFunc(in, func(v *value) bool { return !v.isBatched() })) {
		join = func(_ nn.Params, in []graph.Value) graph.Value {
			unstackAll(in)
			return restack(graph.Concat(axis+1, in...))
		}
	}
	y := c.emit(at, join, in...)
	y.parts, y.concatAxis, y.isInteger = parts, axis, parts[0].isInteger
	return y
}

// areAdjacent reports whether b starts where a ends, along the given axis of one value.
func areAdjacent(a, b sliceInfo, axis int) bool {
	return a.operand != nil && a.operand == b.operand && a.axis == axis && b.axis == axis && a.to == b.from
}

func (c *compiler) concatConstants(axis int, parts []*value) *value {
	length := 0
	for _, v := range parts {
		length += v.shape[axis]
	}
	return c.generateConstant(withDim(parts[0].shape, axis, length), parts[0].isInteger, func(at []int) float64 {
		i := 0
		for ; at[axis] >= parts[i].shape[axis]; i++ {
			at[axis] -= parts[i].shape[axis]
		}
		return parts[i].element(at)
	})
}

// expand broadcasts x and a shape against each other.
func (c *compiler) expand(x *value, shape []int) *value {
	shape = broadcast(x.shape, shape)
	if x = c.reshape(x, extendRank(x.shape, len(shape))); slices.Equal(x.shape, shape) {
		return x
	}
	if x.isConstant() {
		return c.generateConstant(shape, x.isInteger, x.element)
	}
	repeat := func(x graph.Value) graph.Value { return x.Broadcast(shape...) }
	if x.isBatched() {
		unstacked := append([]int{graph.Batch}, c.exampleShape(&value{shape: shape, batchAxis: x.batchAxis})...)
		repeat = func(x graph.Value) graph.Value { return restack(unstack(x).Broadcast(unstacked...)) }
		if stacked := stackedShape(unstacked[1:]); stacked[0] == x.traced.Dim(0) {
			repeat = func(x graph.Value) graph.Value { return x.Broadcast(stacked...) }
		}
	}
	y := c.apply(x, repeat)
	y.isInteger = x.isInteger
	return y
}

func broadcast(a, b []int) []int {
	countElements(b)
	shape, other := extendRank(a, len(b)), extendRank(b, len(a))
	for i, d := range other {
		switch {
		case shape[i] == 1:
			shape[i] = d
		case d != 1 && d != shape[i]:
			failf("shapes %v and %v do not match", a, b)
		}
	}
	return shape
}
