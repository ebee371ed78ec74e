package graph

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// Reshape returns v's elements, in row-major order, under another shape.
func (v Value) Reshape(shape ...int) Value {
	s := shapeOf("Reshape", shape)
	n, p := s.Count()
	if m, q := v.shape().Count(); n != m || p != q {
		Failf("Reshape", "shape %v cannot become %v", v.shape(), s)
	}
	return v.reshape(s)
}

func (v Value) reshape(s ir.Shape) Value {
	if v.shape() != s && v.node().Op == ir.Reshape {
		v = v.operand(0)
	}
	if v.shape() == s {
		return v
	}
	return v.g.addNode(ir.Reshape, s, ir.Attr{}, v)
}

// Flatten keeps the first axis and merges the others into one.
func (v Value) Flatten() Value { return v.Reshape(v.Dim(0), v.mergedLength(1, v.Rank())) }

// mergedLength returns the product of the lengths of the axes [from, to).
func (v Value) mergedLength(from, to int) int {
	n := 1
	for _, d := range v.node().Shape.Dims[from:to] {
		n *= int(d)
	}
	return n
}

// Unsqueeze inserts an axis of length 1, which becomes the given axis of the result.
func (v Value) Unsqueeze(axis int) Value {
	if axis < 0 {
		axis += v.Rank() + 1
	}
	if axis < 0 || axis > v.Rank() {
		Failf("Unsqueeze", "axis %d is out of range for shape %v", axis, v.shape())
	}
	return v.Reshape(slices.Insert(v.Shape(), axis, 1)...)
}

// Broadcast repeats v along new leading axes and along its axes of length 1.
func (v Value) Broadcast(shape ...int) Value {
	s := shapeOf("Broadcast", shape)
	if broadcast("Broadcast", v.shape(), s) != s {
		Failf("Broadcast", "shape %v cannot become %v", v.shape(), s)
	}
	return v.broadcast(s)
}

func (v Value) broadcast(s ir.Shape) Value {
	if extendRank(v.shape(), s.Rank) == s {
		return v.reshape(s)
	}
	if v.Rank() > 0 {
		v = v.reshape(extendRank(v.shape(), s.Rank))
	}
	return v.g.addNode(ir.Broadcast, s, ir.Attr{}, v)
}

// Transpose reorders the axes: axis i of the result is axis axes[i] of v. With no axes it swaps the last two.
func (v Value) Transpose(axes ...int) Value {
	if len(axes) == 0 {
		return v.permute(swapLast(v.axis("Transpose", -2) + 2))
	}
	o, seen := identity, ir.Axes(0)
	for i, axis := range axes[:min(len(axes), ir.MaxRank)] {
		o[i] = int32(v.axis("Transpose", axis))
		seen |= 1 << o[i]
	}
	if len(axes) != v.Rank() || seen != 1<<v.Rank()-1 {
		Failf("Transpose", "%v is not a permutation of the axes of %v", slices.Clone(axes), v.shape())
	}
	return v.permute(o)
}

// A permutation reorders axes. It is the identity past a value's rank.
type permutation [ir.MaxRank]int32

var identity = permutation{0, 1, 2, 3, 4, 5}

func swapLast(rank int) permutation {
	o := identity
	o[rank-2], o[rank-1] = o[rank-1], o[rank-2]
	return o
}

func (o permutation) inverse() (inv permutation) {
	for i, axis := range o {
		inv[axis] = int32(i)
	}
	return inv
}

func (o permutation) apply(s ir.Shape) ir.Shape {
	out := s
	for i, axis := range o {
		out.Dims[i] = s.Dims[axis]
	}
	return out
}

// asTranspose returns v's permutation, and whether v is a transpose.
func (v Value) asTranspose() (permutation, bool) { return v.node().Perm, v.node().Op == ir.Transpose }

// permute transposes v, and merges consecutive transposes. A scalar is unchanged.
func (v Value) permute(o permutation) Value {
	if first, ok := v.asTranspose(); ok {
		for i, axis := range o {
			o[i] = first[axis]
		}
		v = v.operand(0)
	}
	if o == identity || v.Rank() == 0 {
		return v
	}
	return v.g.addNode(ir.Transpose, o.apply(v.shape()), ir.Attr{Perm: o}, v)
}

// Slice returns the half-open range [from, to) of an axis.
func (v Value) Slice(axis, from, to int) Value {
	axis = v.axis("Slice", axis)
	switch n := v.node(); {
	case from < 0 || to <= from || to > v.Dim(axis):
		Failf("Slice", "axis %d of %v has no range [%d:%d]", axis, n.Shape, from, to)
	case to-from == v.Dim(axis):
		return v
	case n.Op == ir.Transpose:
		o := n.Perm
		return v.operand(0).Slice(int(o[axis]), from, to).permute(o)
	case n.Op == ir.Pad && int(n.Axis) == axis && int(n.From) == from && v.operand(0).Dim(axis) == to-from:
		return v.operand(0)
	}
	return v.resize(ir.Slice, axis, from, to-from)
}

// Pad adds zeros before and after v along an axis.
func (v Value) Pad(axis, before, after int) Value {
	axis = v.axis("Pad", axis)
	if before < 0 || after < 0 || v.Dim(axis) < 0 {
		Failf("Pad", "cannot add %d and %d to axis %d of %v", before, after, axis, v.shape())
	}
	if o, ok := v.asTranspose(); ok {
		return v.operand(0).Pad(int(o[axis]), before, after).permute(o)
	}
	return v.resize(ir.Pad, axis, before, before+v.Dim(axis)+after)
}

func (v Value) resize(op ir.Op, axis, from, length int) Value {
	s := v.shape()
	s.Dims[axis] = int32(length)
	return v.g.addNode(op, s, ir.Attr{Axis: int32(axis), From: int32(from)}, v)
}

// Concat concatenates one or more values along an axis.
func Concat(axis int, values ...Value) Value {
	all := values[0]
	axis = all.axis("Concat", axis)
	for _, v := range values[1:] {
		a, b := all.shape(), v.shape()
		a.Dims[axis], b.Dims[axis] = 0, 0
		if a != b || all.Dim(axis) < 0 || v.Dim(axis) < 0 {
			Failf("Concat", "cannot concatenate %v and %v along axis %d", all.shape(), v.shape(), axis)
		}
		if o, ok := all.asTranspose(); ok {
			all = Concat(int(o[axis]), all.operand(0), v.permute(o.inverse())).permute(o)
			continue
		}
		a.Dims[axis] = int32(all.Dim(axis) + v.Dim(axis))
		all = all.g.addNode(ir.Concat, a, ir.Attr{Axis: int32(axis)}, all, v)
	}
	return all
}

// Gather returns the rows of v at the given indices. The result has index's axes, then those of a row. An index out of
// range, such as the padding token -1, gives zeros.
func (v Value) Gather(index Value) Value {
	table, flat := v.Flatten(), index.Reshape(index.mergedLength(0, index.Rank()))
	rows := v.g.addNode(ir.Gather, ir.ShapeOf(flat.Dim(0), table.Dim(1)), ir.Attr{}, table, flat)
	return rows.Reshape(append(index.Shape(), v.Shape()[1:]...)...)
}

// OneHot adds a last axis of length n, which is 1 at the index that v holds and 0 elsewhere.
func (v Value) OneHot(n int) Value { return v.Unsqueeze(-1).Equal(v.g.Iota(n)) }

// TakeAlongAxis returns, from each vector along v's last axis, the element at its index.
func (v Value) TakeAlongAxis(index Value) Value { return v.Mask(index.OneHot(v.Dim(-1))).Sum(-1) }
