package plan

import "github.com/starling/starling/internal/engine/ir"

// A Layout locates the elements of a value in an array: that with the given index is at Offset + Σ index[i]·Strides[i].
// An axis of length 1 has stride 0, so that it broadcasts.
type Layout struct {
	Offset  int
	Strides [ir.MaxRank]int
}

// denseLayout returns the row-major layout.
func denseLayout(shape ir.Shape) (l Layout) {
	for axis, stride := shape.Rank-1, 1; axis >= 0; axis-- {
		if shape.Dims[axis] > 1 {
			l.Strides[axis] = stride
		}
		stride *= int(shape.Dims[axis])
	}
	return l
}

// compose returns the layout of a value of the given shape that has layout l in a dense array of shape middle, when
// that array itself has the layout outer. It fails if an axis of the value spans several axes of middle.
func (l Layout) compose(shape, middle ir.Shape, outer Layout) (composed Layout, ok bool) {
	dense := denseLayout(middle)
	composed.Offset = outer.Offset
	var last [ir.MaxRank]int // the largest index along each axis of middle
	for axis, stride := range dense.Strides {
		if stride > 0 {
			last[axis] = l.Offset / stride % int(middle.Dims[axis])
			composed.Offset += last[axis] * outer.Strides[axis]
		}
	}
	for i, stride := range l.Strides {
		if stride == 0 {
			continue
		}
		axis := 0
		for dense.Strides[axis] == 0 || dense.Strides[axis] > stride {
			axis++
		}
		step := stride / dense.Strides[axis]
		if last[axis] += step * int(shape.Dims[i]-1); stride%dense.Strides[axis] != 0 || last[axis] >= int(middle.Dims[axis]) {
			return composed, false
		}
		composed.Strides[i] = step * outer.Strides[axis]
	}
	return composed, true
}

// hasContiguousRows reports whether the elements along the last axis are adjacent.
func (l Layout) hasContiguousRows(shape ir.Shape) bool { return l.Strides[shape.Rank-1] <= 1 }

// layoutInOperand returns the layout of the result of a Transpose or a Slice in its operand.
func (o *Operation) layoutInOperand() Layout {
	dense := denseLayout(o.Operands[0])
	l := dense
	if o.Op == ir.Slice {
		l.Offset = int(o.From) * dense.Strides[o.Axis]
		return l
	}
	for i, axis := range o.Perm {
		l.Strides[i] = dense.Strides[axis]
	}
	return l
}

// layoutInResult returns the layout of an operand of a Transpose, a Pad or a Concat in the result.
func (o *Operation) layoutInResult(operand int) Layout {
	dense := denseLayout(o.Shape)
	l := dense
	if o.Op != ir.Transpose {
		l.Offset = (int(o.From) + operand*int(o.Operands[0].Dims[o.Axis])) * dense.Strides[o.Axis]
		return l
	}
	for i, axis := range o.Perm {
		l.Strides[axis] = dense.Strides[i]
	}
	return l
}
