package graph

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// CumulativeSum returns the running sums along an axis, as torch.cumsum does.
func (v Value) CumulativeSum(axis int) Value {
	return v.g.addNode(ir.PrefixSum, v.shape(), ir.Attr{Axis: int32(v.axis("CumulativeSum", axis))}, v)
}

// IndexSelect is [Value.Gather] along any axis: the axes of index replace that axis. It is torch.index_select, and
// v[:, index] in NumPy.
func (v Value) IndexSelect(axis int, index Value) Value {
	axis = v.axis("IndexSelect", axis)
	shape := slices.Replace(v.Shape(), axis, axis+1, index.Shape()...)
	if axis == 0 {
		return v.Gather(index)
	}
	outer, count, inner := v.mergedLength(0, axis), index.mergedLength(0, index.Rank()), v.mergedLength(axis+1, v.Rank())
	return v.Reshape(outer, v.Dim(axis), inner).GatherElements(1, index.Reshape(1, count, 1).Broadcast(outer, count, inner)).Reshape(shape...)
}

// GatherElements is torch.gather: each element of the result, which has the shape of index, is the element of v at the
// same position, except along axis, where index gives the position. An index out of range gives 0.
func (v Value) GatherElements(axis int, index Value) Value {
	axis = v.axis("GatherElements", axis)
	return v.g.addNode(ir.GatherElements, index.shape(), ir.Attr{Axis: int32(axis)}, v.truncateTo("GatherElements", index, axis), index)
}

// ScatterAdd is torch.scatter_add: it adds each element of source to the element of v that [Value.GatherElements] would
// read for it. source may be a scalar. An index out of range is skipped.
func (v Value) ScatterAdd(axis int, index, source Value) Value {
	return v.Add(v.scatterIntoZeros("ScatterAdd", axis, index, source))
}

// Scatter is torch.scatter: like [Value.ScatterAdd], but it replaces elements. Where an index repeats, which PyTorch leaves
// undefined, the result is the mean of the sources.
func (v Value) Scatter(axis int, index, source Value) Value {
	one := v.g.constant(1)
	counts := v.scatterIntoZeros("Scatter", axis, index, one)
	return Where(counts, v.scatterIntoZeros("Scatter", axis, index, source).Div(counts.Max(one)), v)
}

// scatterIntoZeros returns a value of v's shape.
func (v Value) scatterIntoZeros(op string, axis int, index, source Value) Value {
	axis = v.axis(op, axis)
	if source.Rank() == 0 {
		source = source.broadcast(index.shape())
	}
	sums := v.g.addNode(ir.ScatterElements, v.truncateTo(op, index, axis).shape(), ir.Attr{Axis: int32(axis)}, source.truncateTo(op, index, -1), index)
	for i, length := range v.Shape() {
		if sums.Dim(i) != length {
			sums = sums.Pad(i, 0, length-sums.Dim(i))
		}
	}
	return sums
}

// truncateTo slices every axis of v but keptAxis to its length in index.
func (v Value) truncateTo(op string, index Value, keptAxis int) Value {
	shape := v.shape()
	for i := range max(v.Rank(), index.Rank()) {
		if v.Rank() == index.Rank() && (i == keptAxis || v.Dim(i) == index.Dim(i)) {
			continue
		} else if v.Rank() != index.Rank() || index.Dim(i) < 0 || index.Dim(i) > v.Dim(i) {
			Failf(op, "an index of shape %v does not fit in shape %v", index.shape(), shape)
		}
		v = v.Slice(i, 0, index.Dim(i))
	}
	return v
}
