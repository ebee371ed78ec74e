package onnx

import (
	"cmp"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
)

// A value is one of the file's tensors: a constant, or the result of a step.
//
// A file has its batch size embedded in shapes and constants, and may move the batch to any axis. So an import
// vectorizes the file's computation for one example. A value of shape [a, b, c] for one example is traced as [a·batch,
// b, c], with the examples concatenated. Usually a is 1.
type value struct {
	shape         []int // in the file
	isInteger     bool  // it has an integer type
	isFromInteger bool  // it was cast from an integer
	data          []float64
	traced        graph.Value // in the compiler's own trace; unset for a constant
	step          int
	batchAxis     batchAxis

	// Provenance, by which an exporter's rewrites are undone.
	node       *onnxpb.Node // the node that first produced it
	source     *value       // the operand, if it is a reshape
	slice      sliceInfo    // set if it is a slice
	parts      []*value
	concatAxis int    // the axis along which parts were concatenated
	logits     *value // the operand, if it is a sigmoid or a softmax
	activation string

	normalization *normalization // set if it is the result of one
	uniform       *uniformSample // set if it is random; it then has no elements

	items []*value // of a sequence
}

// A batchAxis locates the batch in a file's shape: on the axis with index rank−fromEnd, whose length is
// outer·batch·inner. The zero value means that a value does not depend on the examples.
type batchAxis struct{ fromEnd, inner int }

type sliceInfo struct {
	operand        *value
	axis, from, to int
}

func (v *value) rank() int        { return len(v.shape) }
func (v *value) isConstant() bool { return v.traced.Graph() == nil }
func (v *value) isBatched() bool  { return v.batchAxis != batchAxis{} }

// root returns the operand of v if v is a reshape, and otherwise v.
func (v *value) root() *value { return cmp.Or(v.source, v) }

// axis returns the non-negative index of an axis of v.
func (v *value) axis(axis int) int { return normalizeIndex(axis, v.rank()) }

// normalizeIndex checks an index into n elements, and makes it non-negative.
func normalizeIndex(i, n int) int {
	if i < -n || i >= n {
		failf("index %d is out of range for length %d", i, n)
	}
	return (i + n) % n
}

// countElements returns the number of elements in a shape, and rejects an oversized shape.
func countElements(shape []int) int {
	const limit = 1 << 31
	n, bound := 1, 1
	for _, d := range shape {
		if d < 0 || d > limit || bound*d > limit || len(shape) > 8 {
			failf("shape %v is too large, or negative", shape)
		}
		n, bound = n*d, bound*max(d, 1)
	}
	return n
}

func withoutOnes(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(d int) bool { return d == 1 })
}

// withDim returns a copy of shape with one length replaced.
func withDim(shape []int, axis, length int) []int {
	shape = slices.Clone(shape)
	shape[axis] = length
	return shape
}

// extendRank prepends axes of length 1 to shape, up to rank.
func extendRank(shape []int, rank int) []int {
	return append(slices.Repeat([]int{1}, max(rank-len(shape), 0)), shape...)
}

// exampleShape returns the shape of v for one example.
func (c *compiler) exampleShape(v *value) []int {
	if !v.isBatched() || c.batchSize == 1 {
		return v.shape
	}
	axis := v.rank() - v.batchAxis.fromEnd
	return withDim(v.shape, axis, v.shape[axis]/c.batchSize)
}

// stackedShape returns the traced shape of a batch of examples of the given shape.
func stackedShape(shape []int) []int { return withDim(shape, 0, shape[0]*graph.Batch) }

// unstack splits a separate batch axis from axis 0. For an unbatched value, that axis has length 1.
func unstack(x graph.Value) graph.Value {
	if x.Rank() == 0 || x.Dim(0) > 0 {
		return x.Unsqueeze(0)
	}
	return x.Reshape(append([]int{graph.Batch}, withDim(x.Shape(), 0, x.Dim(0)/graph.Batch)...)...)
}

// unstackAll unstacks values in place, and broadcasts the unbatched ones over the batch.
func unstackAll(values []graph.Value) {
	for i, x := range values {
		x = unstack(x)
		values[i] = x.Broadcast(withDim(x.Shape(), 0, graph.Batch)...)
	}
}

// restack undoes [unstack].
func restack(x graph.Value) graph.Value {
	return x.Reshape(withDim(x.Shape()[1:], 0, x.Dim(0)*x.Dim(1))...)
}

// emit appends a step whose result has the given batch axis.
func (c *compiler) emit(at batchAxis, run func(p nn.Params, in []graph.Value) graph.Value, operands ...*value) *value {
	s, in := step{run: run, Vertex: operator.Vertex{IsBatched: at != batchAxis{}}}, make([]graph.Value, len(operands))
	for i, v := range operands {
		v = c.materialize(v)
		s.Operands, in[i] = append(s.Operands, v.step), v.traced
	}
	if len(c.steps) == maxSteps {
		failf("the network has more than the limit of %d operations", maxSteps)
	}
	y := &value{traced: run(c.params, in), step: len(c.steps), batchAxis: at}
	c.steps, y.shape = append(c.steps, s), y.traced.Shape()
	if s.IsBatched {
		y.shape[0] /= graph.Batch
		if c.batchSize > 1 {
			y.shape[y.axis(-at.fromEnd)] *= c.batchSize
		}
	}
	if n := countElements(c.exampleShape(y)); s.IsBatched && n > maxElements {
		failf("its result has more than the limit of %d elements for each example", maxElements)
	}
	return y
}

// apply is emit for a unary function that keeps the batch axis.
func (c *compiler) apply(x *value, f func(graph.Value) graph.Value) *value {
	return c.emit(x.batchAxis, func(_ nn.Params, in []graph.Value) graph.Value { return f(in[0]) }, x)
}

// applyAlong is apply for a function that operates along some axes, and keeps the rank.
func (c *compiler) applyAlong(x *value, f func(x graph.Value, axes ...int) graph.Value, axes ...int) *value {
	c.rejectBatchAxis(x, axes...)
	if !x.isBatched() || !slices.Contains(axes, 0) {
		return c.apply(x, func(x graph.Value) graph.Value { return f(x, axes...) })
	}
	axes = shiftAxes(axes)
	return c.apply(x, func(x graph.Value) graph.Value { return restack(f(unstack(x), axes...)) })
}

// shiftAxes returns the indices that axes have after [unstack].
func shiftAxes(axes []int) (after []int) {
	for _, axis := range axes {
		after = append(after, axis+1)
	}
	return after
}

const mixesExamples = "it mixes the examples of a batch, which only a batch norm may do"

// rejectBatchAxis rejects an operation along axes that include the batch axis of x.
func (c *compiler) rejectBatchAxis(x *value, axes ...int) {
	if c.batchSize > 1 && x.isBatched() && slices.Contains(axes, x.rank()-x.batchAxis.fromEnd) {
		failf(mixesExamples)
	}
}

// unifyBatchAxis returns the common batch axis of an operation's operands. It replaces an unbatched operand that the
// file repeats for each example by one copy.
func (c *compiler) unifyBatchAxis(values []*value) (at batchAxis) {
	for _, v := range values {
		if v.isBatched() && at != (batchAxis{}) && v.batchAxis != at && c.batchSize > 1 {
			failf(mixesExamples)
		}
		if v.isBatched() {
			at = v.batchAxis
		}
	}
	for i, v := range values {
		if axis := v.rank() - at.fromEnd; c.batchSize > 1 && at.fromEnd > 0 && !v.isBatched() && axis >= 0 && v.shape[axis] > 1 {
			values[i] = c.firstCopy(v, axis, at.inner)
		}
	}
	return at
}

func (c *compiler) firstCopy(v *value, axis, inner int) *value {
	outer := v.shape[axis] / (c.batchSize * inner)
	copies := c.reshape(v, []int{countElements(v.shape[:axis]) * outer, c.batchSize, inner * countElements(v.shape[axis+1:])})
	first := c.slice(copies, 1, 0, 1)
	if v.isConstant() && !slices.Equal(c.expand(first, copies.shape).data, v.data) {
		failf("a constant differs between the examples of a batch; export the network with a batch of one")
	}
	return c.reshape(first, withDim(v.shape, axis, outer*inner))
}
