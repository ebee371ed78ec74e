package graph

import "github.com/starling/starling/internal/engine/ir"

// MatMul returns the matrix product of v, [..., m, k], and u, which is [k, n] or has v's leading axes too.
// Against a matrix, v may also be a vector.
func (v Value) MatMul(u Value) Value {
	a, b := v.shape(), u.shape()
	if a.Rank == 0 || b.Rank < 2 || v.Dim(-1) != u.Dim(-2) || b.Rank > 2 && stackShape(a) != stackShape(b) {
		Failf("MatMul", "cannot multiply %v by %v", a, b)
	}
	if b.Rank > 2 {
		return matMul(v, u, 0)
	}
	return v.mapRows(func(rows Value) Value {
		s := rows.shape()
		s.Dims[s.Rank-1] = int32(u.Dim(-1))
		return matMul(rows.asMatrix(), u, 0).reshape(s)
	})
}

// stackShape returns s without its last two axes.
func stackShape(s ir.Shape) ir.Shape {
	clear(s.Dims[max(s.Rank-2, 0):])
	return s
}

// asMatrix merges all axes but the last.
func (v Value) asMatrix() Value { return v.Reshape(v.mergedLength(0, v.Rank()-1), v.Dim(-1)) }

// matMul multiplies stacks of matrices, and reads a transposed operand in place.
func matMul(a, b Value, flip ir.Transposition) Value {
	swap := swapLast(a.Rank())
	if o, ok := a.asTranspose(); ok && o == swap {
		a, flip = a.operand(0), flip^ir.TransposeA
	}
	if o, ok := b.asTranspose(); ok && o == swap {
		b, flip = b.operand(0), flip^ir.TransposeB
	}
	s, right := a.shape(), b.shape()
	if flip&ir.TransposeA != 0 {
		s = swap.apply(s)
	}
	if flip&ir.TransposeB != 0 {
		right = swap.apply(right)
	}
	s.Dims[s.Rank-1] = right.Dims[s.Rank-1]
	return a.g.addNode(ir.MatMul, s, ir.Attr{Transposed: flip}, a, b)
}

// LSTM runs a long short-term memory from a zero state and returns its hidden states, [n, t, h]. x,
// [n, t, 4h], is the input already projected, with both biases; w, [4h, h], is PyTorch's weight_hh.
func LSTM(x, w Value) Value { return addRecurrence(ir.LSTM, 4, x, w) }

// GRU is like [LSTM] for a gated recurrent unit, with x of shape [n, t, 3h]. w and b are PyTorch's weight_hh
// and bias_hh, which x does not include.
func GRU(x, w, b Value) Value {
	h := w.Dim(-1)
	if b.Rank() != 1 || b.Dim(0) != 3*h {
		Failf("GRU", "bias %v does not match weights %v", b.shape(), w.shape())
	}
	return addRecurrence(ir.GRU, 3, x.Add(b.Slice(0, 0, 2*h).Pad(0, 0, h)), w, b.Slice(0, 2*h, 3*h))
}

func addRecurrence(op ir.Op, gates int, in ...Value) Value {
	x, w, h := in[0], in[1], in[1].Dim(-1)
	if x.Rank() != 3 || w.Rank() != 2 || x.Dim(2) != gates*h || w.Dim(0) != gates*h || x.Dim(1) < 0 {
		Failf(op.String(), "input %v and weights %v are not [n, t, %dh] and [%[3]dh, h]", x.shape(), w.shape(), gates)
	}
	return x.g.addNode(op, ir.ShapeOf(x.Dim(0), x.Dim(1), (gates+2)*h), ir.Attr{}, in...).Slice(2, 0, h)
}
