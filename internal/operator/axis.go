package operator

import (
	"slices"

	"github.com/starling/starling/graph"
)

// AlongAxis applies f, which operates along the last axis and keeps the rank, along any axis of x.
func AlongAxis(x graph.Value, axis int, f func(graph.Value) graph.Value) graph.Value {
	return MoveAxis(f(MoveAxis(x, axis, -1)), -1, axis)
}

// MoveAxis moves one axis of x, and keeps the order of the others.
func MoveAxis(x graph.Value, from, to int) graph.Value {
	from, to = NormalizeAxis(x, from), NormalizeAxis(x, to)
	order := make([]int, 0, x.Rank())
	for axis := range x.Rank() {
		if axis != from {
			order = append(order, axis)
		}
	}
	return x.Transpose(slices.Insert(order, to, from)...)
}

// NormalizeAxis checks an axis of x, and makes it non-negative.
func NormalizeAxis(x graph.Value, axis int) int {
	x.Dim(axis)
	return (axis + x.Rank()) % x.Rank()
}

// replaceAxis reshapes x so that the given lengths replace count axes, from axis on.
func replaceAxis(x graph.Value, axis, count int, lengths ...int) graph.Value {
	return x.Reshape(slices.Replace(x.Shape(), axis, axis+count, lengths...)...)
}

// ArgMax returns the index of the first maximum along an axis, which it removes.
func ArgMax(x graph.Value, axis int) graph.Value {
	x = MoveAxis(x.Detach(), axis, -1)
	g, isMaximum := x.Graph(), x.Equal(x.ReduceMax(-1).Unsqueeze(-1))
	return graph.Where(isMaximum, g.Iota(x.Dim(-1)).Neg(), g.Scalar(-1<<24)).ReduceMax(-1).Abs()
}

// CumSum returns the cumulative sums along an axis.
func CumSum(x graph.Value, axis int) graph.Value {
	return x.CumulativeSum(axis)
}

// Flip reverses an axis of x, which must be finite.
func Flip(x graph.Value, axis int) graph.Value {
	return AlongAxis(x, axis, func(x graph.Value) graph.Value {
		indices := x.Graph().Iota(x.Dim(-1))
		return x.MatMul(x.Count(-1).Shift(-1).Sub(indices).OneHot(x.Dim(-1)))
	})
}

// Slice returns length elements of an axis, from start on and step apart. Along the batch axis, start and length are
// multiples of the batch size.
func Slice(x graph.Value, axis, start, length, step int) graph.Value {
	axis = NormalizeAxis(x, axis)
	switch total := x.Dim(axis); {
	case step == 1 && start == 0 && length == total:
		return x
	case total < 0 && (start > 0 || length > 0 || step != 1):
		graph.Failf("Slice", "it selects only some examples of a batch")
	case total < 0:
		return replaceAxis(replaceAxis(x, axis, 1, -total, graph.Batch).Slice(axis, -start, -start-length), axis, 2, length)
	case step < 1 || length < 1 || step > 1 && length > total/step+1:
		graph.Failf("Slice", "axis %d of %v has no %d elements with step %d", axis, x.Shape(), length, step)
	case step > 1 && length > 1:
		end := min(start+length*step, total)
		if x = x.Slice(axis, start, end); end < start+length*step {
			x = x.Pad(axis, 0, start+length*step-end)
		}
		return replaceAxis(replaceAxis(x, axis, 1, length, step).Slice(axis+1, 0, 1), axis, 2, length)
	}
	return x.Slice(axis, start, start+length)
}

// Concat is [graph.Concat] for any axis. It concatenates in a balanced tree, which copies O(n log n) parts.
func Concat(axis int, parts ...graph.Value) graph.Value {
	if len(parts) == 1 {
		return parts[0]
	}
	a, b := Concat(axis, parts[:len(parts)/2]...), Concat(axis, parts[len(parts)/2:]...)
	if axis = NormalizeAxis(a, axis); a.Dim(axis) > 0 || b.Dim(axis) > 0 {
		return graph.Concat(axis, a, b)
	}
	stacked := graph.Concat(axis, replaceAxis(a, axis, 1, -a.Dim(axis), graph.Batch), replaceAxis(b, axis, 1, -b.Dim(axis), graph.Batch))
	return replaceAxis(stacked, axis, 2, a.Dim(axis)+b.Dim(axis))
}

// PadConstant adds elements with the value fill before and after x along an axis.
func PadConstant(x graph.Value, axis, before, after int, fill float64) graph.Value {
	padded := x.Pad(axis, before, after)
	if fill == 0 {
		return padded
	}
	shape := slices.Repeat([]int{1}, x.Rank())
	shape[NormalizeAxis(x, axis)] = x.Dim(axis)
	return graph.Where(x.Graph().Scalar(1).Broadcast(shape...).Pad(axis, before, after), padded, x.Graph().Scalar(fill))
}

// GatherElements returns, for each element of indices, the element of x at that index along an axis. indices has the
// lengths of x on the other axes.
func GatherElements(x graph.Value, axis int, indices graph.Value) graph.Value {
	return x.GatherElements(axis, indices)
}

// Embedding returns the rows of table at the given indices. The row paddingIndex gets no gradient; -1 is no row.
func Embedding(table, indices graph.Value, paddingIndex int) graph.Value {
	rows := table.Gather(indices)
	if paddingIndex < 0 {
		return rows
	}
	return graph.Where(indices.Equal(table.Graph().Scalar(float64(paddingIndex))).Unsqueeze(-1), rows.Detach(), rows)
}
