package hlo

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// lowerIndexing lowers a gather, a scatter or a running sum whose first operand, x, has the given shape.
func (s *step) lowerIndexing(n *ir.Node, x, index tensor, shape ir.Shape) tensor {
	axis := int(n.Axis) + 1
	switch n.Op {
	case ir.GatherElements:
		index = s.alignClients(x, index)[1]
		elements := s.take(s.reshape(x, product(x.dims), 1), s.computeOffsets(index, axis, x.dims))
		return s.maskWith(s.within(index, shape.Dims[n.Axis]), s.reshape(elements, index.dims...))
	case ir.ScatterElements:
		all := s.alignClients(x, s.mask(index, shape, -1, axis))
		x, index = all[0], all[1]
		dims := s.dims(x.dims[0], n.Shape)
		offsets := s.where(s.within(index, n.Shape.Dims[n.Axis]), s.computeOffsets(index, axis, dims), s.integer(-1)) // StableHLO skips -1
		const attrs = " {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}"
		table, count := s.zeros(product(dims)), product(x.dims)
		return s.reshape(s.op("scatter", combiner("add", f32)+attrs, f32, table.dims, table, s.reshape(offsets, count), s.reshape(x, count)), dims...)
	}
	x = s.mask(x, shape, 0, axis)
	for distance, length := 1, x.dims[axis]; distance < length; distance *= 2 {
		offset := distance
		if n.Op == ir.SuffixSum {
			offset = -distance
		}
		x = s.add(x, s.pad(x, s.float(0), axis, offset, length, 1))
	}
	return x
}

// computeOffsets returns the row-major offset, in a tensor with the given dims, of the element that each index selects
// along axis. Offsets are integers, since float32 is not exact past 2²⁴.
func (s *step) computeOffsets(index tensor, axis int, dims []int) tensor {
	offsets, stride := s.integer(0), 1
	for i, length := range slices.Backward(dims) {
		position := s.iota(i, length)
		if i == axis {
			position = s.convert(index, i32)
		}
		offsets, stride = s.add(offsets, s.mul(position, s.integer(stride))), stride*length
	}
	return offsets
}
