package onnx

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
)

func init() {
	operators["Gather"] = node.gather
	operators["GatherND"] = func(n node) *value {
		requireAttr(n, "batch_dims", 0)
		axisCount, rows := n.flattenIndices(n.in(0), n.in(1))
		return n.gatherRows(n.in(0), axisCount, rows)
	}
	operators["GatherElements"] = func(n node) *value {
		x, axis := n.in(0), n.in(0).axis(attr(n, "axis", 0))
		return n.gatherElements(x, axis, n.wrapIndices(n.in(1), x.shape[axis]))
	}
	operators["ScatterElements"] = func(n node) *value {
		x, axis := n.in(0), n.in(0).axis(attr(n, "axis", 0))
		return n.scatterElements(x, axis, n.wrapIndices(n.in(1), x.shape[axis]), n.in(2))
	}
	operators["ScatterND"] = node.scatterND
}

// maxExactInteger is the magnitude from which float32 no longer holds every integer.
const maxExactInteger = 1 << 24

func newInteger(i int) *value { return &value{data: []float64{float64(i)}, isInteger: true} }

// wrapIndices makes indices into an axis of the given length non-negative.
func (c *compiler) wrapIndices(indices *value, length int) *value {
	return c.applyElementwise(unary(
		func(i float64) float64 { return float64(normalizeIndex(int(i), length)) },
		func(i graph.Value) graph.Value { return graph.Where(i.Neg(), i.Shift(float64(length)), i) }), indices)
}

// flattenIndices converts multi-indices into the first axisCount axes of x to row-major indices.
func (c *compiler) flattenIndices(x, indices *value) (axisCount int, rows *value) {
	last := indices.axis(-1)
	if axisCount, rows = indices.shape[last], newInteger(0); axisCount > x.rank() {
		failf("indices %v have more components than %v has axes", indices.shape, x.shape)
	}
	for axis, length := range x.shape[:axisCount] {
		component := c.wrapIndices(c.squeeze(c.slice(indices, last, axis, axis+1), last), length)
		rows = c.applyElementwise(add, c.applyElementwise(mul, rows, newInteger(length)), component)
	}
	return axisCount, rows
}

func (n node) gather() *value {
	x, indices := n.in(0), n.in(1)
	axis := x.axis(attr(n, "axis", 0))
	if indices.root() == n.input && x.shape[axis] < n.task.Vocab {
		failf("its table has %d rows, but the data has tokens up to %d", x.shape[axis], n.task.Vocab-1)
	}
	if indices.isConstant() || !n.isToken[n.proto.Inputs[1]] { // the only negative token is padding, which gives zeros
		indices = n.wrapIndices(indices, x.shape[axis])
	}
	switch paddingIndex, hasPaddingIndex := n.getPaddingIndex(); {
	case hasPaddingIndex && axis == 0 && !x.isBatched():
		return n.embed(x, indices, paddingIndex)
	case indices.isConstant() && (n.batchSize == 1 || axis != x.rank()-x.batchAxis.fromEnd):
		return n.reshape(n.selectIndices(x, axis, indices.ints()), slices.Concat(x.shape[:axis], indices.shape, x.shape[axis+1:]))
	}
	y := n.gatherRows(n.rotateAxes(x, axis+1, axis), 1, indices)
	return n.rotateAxes(y, indices.rank()+axis, indices.rank())
}

// rotateAxes reorders the first axisCount axes of x cyclically, so that the given one is first.
func (c *compiler) rotateAxes(x *value, axisCount, first int) *value {
	if first == 0 || first == axisCount {
		return x
	}
	axes := indexRange(x.rank())
	return c.transpose(x, slices.Concat(axes[first:axisCount], axes[:first], axes[axisCount:])...)
}

// embed returns rows of a table that does not depend on the examples.
func (c *compiler) embed(table, rows *value, paddingIndex int) *value {
	at := rows.batchAxis
	if rows.isBatched() {
		at.fromEnd += table.rank() - 1
	}
	return c.emit(at, func(_ nn.Params, in []graph.Value) graph.Value { return operator.Embedding(in[0], in[1], paddingIndex) }, table, rows)
}

// gatherRows merges the first axisCount axes of x, and selects along the merged axis. A constant index of -1 marks a
// row of the result that is not used.
func (c *compiler) gatherRows(x *value, axisCount int, rows *value) *value {
	if axisCount > x.rank() || countElements(x.shape[:axisCount]) > maxExactInteger {
		failf("cannot index the first %d axes of %v", axisCount, x.shape)
	}
	shape := slices.Concat(rows.shape, x.shape[axisCount:])
	if !x.isBatched() {
		table := c.reshape(x, append([]int{countElements(x.shape[:axisCount])}, x.shape[axisCount:]...))
		if rows.isConstant() {
			return c.reshape(c.selectIndices(table, 0, rows.ints()), shape)
		}
		return c.embed(table, rows, -1)
	}
	at := x.batchAxis
	switch {
	case c.batchSize == 1:
		at = batchAxis{max(len(shape), 1), 1}
	case x.rank()-at.fromEnd < axisCount:
		rows, at = c.localizeRows(x, axisCount, rows)
	case rows.isBatched():
		failf(mixesExamples)
	}
	example := c.exampleShape(x)
	y := c.reshapeExamples(x, batchAxis{3, 1}, []int{1, countElements(example[:axisCount]), countElements(example[axisCount:])})
	if rows.isConstant() {
		y = c.selectIndices(y, 1, rows.ints())
	} else {
		y = c.gatherElements(y, 1, c.expand(c.reshape(rows, []int{1, countElements(rows.shape), 1}), withDim(y.shape, 1, 1)))
	}
	return c.reshapeExamples(y, at, extendRank(c.exampleShape(&value{shape: shape, batchAxis: at}), 1))
}

// reshapeExamples gives each example of x a new shape, and assigns the result a batch axis.
func (c *compiler) reshapeExamples(x *value, at batchAxis, shape []int) *value {
	traced := stackedShape(shape)
	return c.emit(at, func(_ nn.Params, in []graph.Value) graph.Value { return in[0].Reshape(traced...) }, x)
}

// localizeRows converts constant rows of the whole batch, whose axis is among the first axisCount of x, to those of one
// example. It returns them with the batch axis of the gathered value. Every example must select the same rows of itself.
func (c *compiler) localizeRows(x *value, axisCount int, rows *value) (*value, batchAxis) {
	stride := x.batchAxis.inner * countElements(x.shape[x.rank()-x.batchAxis.fromEnd+1:axisCount])
	indices := rows.ints()
	localize := func(outputStride int) (local []int, ok bool) {
		for i, row := range indices {
			example := i / outputStride % c.batchSize
			first := indices[i-example*outputStride]
			if (row >= 0 || first >= 0) && (first < 0 || row != first+example*stride || row/stride%c.batchSize != example) {
				return nil, false
			}
			if example == 0 {
				local = append(local, max(row, 0)/(stride*c.batchSize)*stride+max(row, 0)%stride)
			}
		}
		return local, len(local) > 0
	}
	for axis, length := range rows.shape {
		for inner := 1; inner <= length/c.batchSize; inner++ {
			if length%(inner*c.batchSize) != 0 {
				continue
			}
			if local, ok := localize(inner * countElements(rows.shape[axis+1:])); ok {
				return newVector(c, local), batchAxis{rows.rank() - axis + x.rank() - axisCount, inner}
			}
		}
	}
	failf(mixesExamples)
	return nil, batchAxis{}
}

// A progression is a run of indices with a constant, positive step.
type progression struct{ start, length, step int }

func listProgressions(indices []int) (runs []progression) {
	for i, index := range indices {
		if i > 0 {
			if last, step := &runs[len(runs)-1], index-indices[i-1]; step > 0 && (last.length == 1 || last.step == step) {
				last.length, last.step = last.length+1, step
				continue
			}
		}
		runs = append(runs, progression{index, 1, 1})
	}
	return runs
}

// selectIndices returns the elements at the given indices along an axis. The elements for an index of -1 are arbitrary.
func (c *compiler) selectIndices(x *value, axis int, indices []int) *value {
	for i, index := range indices {
		indices[i] = normalizeIndex(max(index, 0), x.shape[axis])
	}
	switch runs := listProgressions(indices); {
	case x.isConstant() || len(indices) == 0:
		return c.generateConstant(withDim(x.shape, axis, len(indices)), x.isInteger, func(at []int) float64 {
			at[axis] = indices[at[axis]]
			return x.element(at)
		})
	case len(runs) == 1 && runs[0].step == 1:
		return c.slice(x, axis, indices[0], indices[0]+len(indices))
	case len(runs) == 1 && x.rank() < ir.MaxRank-1:
		return c.applyAlong(x, func(x graph.Value, axes ...int) graph.Value {
			return operator.Slice(x, axes[0], indices[0], len(indices), runs[0].step)
		}, axis)
	case x.isBatched() && len(runs) == x.shape[axis] && len(runs) == len(indices): // an unrolled recurrent layer slices a reversed axis again
		parts := make([]*value, len(indices))
		for i, index := range indices {
			parts[i] = c.slice(x, axis, index, index+1)
		}
		return c.concat(axis, parts...)
	}
	storage := make([]float32, len(indices))
	for i, index := range indices {
		storage[i] = float32(index)
	}
	return c.applyAlong(x, func(x graph.Value, axes ...int) graph.Value {
		return x.IndexSelect(axes[0], x.Graph().Read(storage, len(storage)))
	}, axis)
}

// applyToAll is [compiler.applyAlong] for several operands of one rank.
func (c *compiler) applyToAll(axis int, f func(axis int, in []graph.Value) graph.Value, operands ...*value) *value {
	for _, x := range operands {
		if c.rejectBatchAxis(x, axis); x.rank() != operands[0].rank() {
			failf("shapes %v and %v differ in rank", operands[0].shape, x.shape)
		}
	}
	at := c.unifyBatchAxis(operands)
	return c.emit(at, func(_ nn.Params, in []graph.Value) graph.Value {
		if at == (batchAxis{}) {
			return f(axis, in)
		}
		unstackAll(in)
		return restack(f(axis+1, in))
	}, operands...)
}

func (c *compiler) gatherElements(x *value, axis int, indices *value) *value {
	if indices.rank() != x.rank() {
		failf("data %v and indices %v differ in rank", x.shape, indices.shape)
	}
	for other, length := range indices.shape {
		if other != axis {
			x = c.slice(x, other, 0, length)
		}
	}
	if x.isConstant() && indices.isConstant() {
		return c.generateConstant(indices.shape, x.isInteger, func(at []int) float64 {
			at[axis] = int(indices.element(at))
			return x.element(at)
		})
	}
	return c.applyToAll(axis, func(axis int, in []graph.Value) graph.Value { return in[0].GatherElements(axis, in[1]) }, x, indices)
}

func (n node) scatterElements(x *value, axis int, indices, updates *value) *value {
	scatter := lookupAttr(n, "reduction", "none", map[string]func(x graph.Value, axis int, indices, updates graph.Value) graph.Value{
		"none": graph.Value.Scatter, "add": graph.Value.ScatterAdd,
	})
	if indices.rank() != x.rank() || updates.rank() != x.rank() || !slices.Equal(withDim(indices.shape, axis, 0), withDim(x.shape, axis, 0)) {
		failf("indices %v and updates %v must have the lengths of the data %v on every axis but %d", indices.shape, updates.shape, x.shape, axis)
	}
	for other, length := range indices.shape {
		updates = n.slice(updates, other, 0, length)
	}
	return n.applyToAll(axis, func(axis int, in []graph.Value) graph.Value {
		return scatter(in[0], axis, in[1], in[2])
	}, x, indices, updates)
}

func (n node) scatterND() *value {
	x, updates := n.in(0), n.in(2)
	axisCount, rows := n.flattenIndices(x, n.in(1))
	if expected := slices.Concat(rows.shape, x.shape[axisCount:]); countElements(expected) == countElements(updates.shape) {
		updates = n.reshape(updates, expected)
	} else {
		failf("the updates have shape %v; expected %v", updates.shape, expected)
	}
	if !rows.isConstant() || attr(n, "reduction", "none") != "none" {
		rowCount, width := countElements(rows.shape), countElements(x.shape[axisCount:])
		table, updates := n.reshape(x, []int{countElements(x.shape[:axisCount]), width}), n.reshape(updates, []int{rowCount, width})
		return n.reshape(n.scatterElements(table, 0, n.expand(n.reshape(rows, []int{rowCount, 1}), updates.shape), updates), x.shape)
	}
	if len(rows.data) == 0 {
		return x
	}
	sources := n.generateConstant(x.shape[:axisCount], true, func([]int) float64 { return -1 }) // the update of each row
	for i, row := range rows.ints() {
		sources.data[row] = float64(i)
	}
	isUpdated := n.reshape(n.applyElementwise(greater, sources, newInteger(-1)), slices.Concat(sources.shape, extendRank(nil, x.rank()-axisCount)))
	return n.applyElementwise(where, isUpdated, n.gatherRows(updates, rows.rank(), sources), x)
}
