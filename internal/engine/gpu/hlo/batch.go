package hlo

import (
	"fmt"
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// An axis of k times the batch size has capacity for k·Batch elements. A client's own come first, and the rest is padding.

// length returns each client's length of an axis that a shape gives as d.
func (s *step) length(d int32) tensor {
	if d > 0 {
		return s.integer(int(d))
	}
	return s.mul(s.size, s.integer(int(-d)))
}

// mask replaces the padding along some axes of x, which holds a value of the given shape.
func (s *step) mask(x tensor, shape ir.Shape, fill float64, axes ...int) tensor {
	for _, axis := range axes {
		if d := shape.Dims[axis-1]; d < 0 {
			x = s.where(s.compare("LT", s.iota(axis, x.dims[axis]), s.length(d)), x, s.float(fill))
		}
	}
	return x
}

// within reports for each index whether an axis of length d has it.
func (s *step) within(index tensor, d int32) tensor {
	return s.apply("and", s.compare("GE", index, s.float(0)), s.compare("LT", index, s.convert(s.length(d), f32)))
}

// flat returns a shape of one axis with capacity for any value of the given shape.
func (s *step) flat(shape ir.Shape) ir.Shape {
	n, p := shape.Count()
	if p > 0 {
		n = -shape.Size(s.Batch) / s.Batch
	}
	return ir.ShapeOf(n)
}

// mergeAxes merges each axis of a shape into the last batch axis before it. Shapes with the same merged axes have their padding in
// the same positions.
func mergeAxes(shape ir.Shape) []int {
	merged := []int{1}
	for _, d := range shape.Ints() {
		if d < 0 {
			merged = append(merged, 1)
		}
		merged[len(merged)-1] *= d
	}
	return merged
}

// rearrange reshapes each client's elements, as if there were no padding between them.
func (s *step) rearrange(x tensor, from, to ir.Shape) tensor {
	source, target := mergeAxes(from), mergeAxes(to)
	if slices.Equal(source, target) {
		return s.reshape(x, s.dims(x.dims[0], to)...)
	}
	capacity := func(d int) int { return max(d, -d*s.Batch) }
	length := func(d int) tensor { return s.apply("maximum", s.length(int32(d)), s.integer(1)) }

	rank := s.integer(0) // of each element among its client's
	for i, d := range target {
		rank = s.add(s.mul(rank, length(d)), s.iota(1+i, capacity(d)))
	}
	offset, stride := s.integer(0), 1 // of the element of that rank in x
	for _, d := range slices.Backward(source[1:]) {
		at := rank
		if stride*capacity(d) < from.Size(s.Batch) { // else it is the outermost run, and a flat shape overstates its length
			at = s.apply("remainder", rank, length(d))
		}
		offset, rank = s.add(offset, s.mul(at, s.integer(stride))), s.apply("divide", rank, length(d))
		stride *= capacity(d)
	}
	if source[0] > 1 {
		offset = s.add(offset, s.mul(rank, s.integer(stride)))
	}
	x = s.lookUp(s.reshape(x, x.dims[0], from.Size(s.Batch), 1), offset)
	return s.reshape(x, s.dims(x.dims[0], to)...)
}

// offsetByClient turns each client's indices into its own n rows into indices into all clients' rows.
func (b *builder) offsetByClient(index tensor, clients, n int) tensor {
	if int64(clients)*int64(n) > math.MaxInt32 {
		b.err = fmt.Errorf("%d clients with %d rows each are more than a GPU can index; it needs fewer than 2³¹ in all", clients, n)
	}
	return b.add(index, b.mul(b.iota(0, clients), b.integer(n)))
}

// lookUp returns rows of each client's table, [clients, n, d]. An index outside gives any row.
func (b *builder) lookUp(table, index tensor) tensor {
	clients, n := table.dims[0], table.dims[1]
	return b.take(b.reshape(table, clients*n, table.dims[2]), b.offsetByClient(index, clients, n))
}

// scatter adds up each client's rows, of which there are n, in a table of v rows.
func (s *step) scatter(rows, index tensor, n, v int32) tensor {
	valid := s.apply("and", s.within(index, v), s.compare("LT", s.iota(1, index.dims[1]), s.length(n)))
	all := s.alignClients(rows, valid)
	rows, valid = all[0], all[1]
	dims := s.dims(rows.dims[0], ir.ShapeOf(int(v), rows.dims[2]))
	// StableHLO skips an index outside the table.
	index = s.where(valid, s.offsetByClient(s.convert(index, i32), dims[0], dims[1]), s.integer(-1))
	const attrs = " {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [2], inserted_window_dims = [0], " +
		"scatter_dims_to_operand_dims = [0], index_vector_dim = 2>}"
	table := s.zeros(dims[0]*dims[1], dims[2])
	return s.reshape(s.op("scatter", combiner("add", f32)+attrs, f32, table.dims, table, index, rows), dims...)
}
