package padding

import "github.com/starling/starling/internal/engine/ir"

// An emitter builds the program that a [packer] has analyzed.
type emitter struct {
	*packer
	ir.Builder
	ids      []ir.ID // of the computed part of each node
	indexes  []Index
	indexIDs ir.Interner[Index, ir.ID]
}

func (r *packer) emitProgram() (*ir.Program, []Index) {
	e := emitter{packer: r, ids: make([]ir.ID, len(r.nodes)), indexIDs: ir.Interner[Index, ir.ID]{}}
	for id := range r.nodes {
		if n := &r.nodes[id]; n.isUsed || n.Op == ir.Input {
			e.ids[id] = e.emitNode(n)
		}
	}
	for _, s := range r.program.Stores {
		e.Out.Stores = append(e.Out.Stores, ir.Store{Buffer: s.Buffer, Value: e.read(s.Value, rowView{})})
	}
	return &e.Out, e.indexes
}

// packShape returns the shape of the view v of a value.
func (e *emitter) packShape(shape ir.Shape, v rowView) ir.Shape {
	if e.batch != AnyBatch {
		shape = shape.At(e.batch)
	}
	if v.isPartial() {
		shape.Dims[0] = 1
		shape.Dims[v.axis] = e.Counts[v.set]
	}
	return shape
}

func (e *emitter) emitNode(n *packedNode) ir.ID {
	if e.batch == AnyBatch && n.computed.isPartial() && (n.Op == ir.Attention || n.Op == ir.AttentionGrad) {
		return e.emitPaddedAttention(n)
	}
	emitted := n.Node
	emitted.Shape = e.packShape(n.Shape, n.computed)
	for i, x := range n.Inputs() {
		emitted.In[i] = e.read(x, n.reads[i])
	}
	switch part := e.selectRange(n); {
	case !part.isPartial() || e.isMask(n):
		return e.AddNode(emitted)
	case e.batch == AnyBatch && n.Op == ir.Pad: // a short batch leaves filler rows
		return e.gatherRows(emitted.In[0], part.axis, Index{part.set, part.set, -1}, emitted.Shape)
	}
	return e.Reshape(emitted.In[0], emitted.Shape) // the operand is already the part
}

// emitPaddedAttention unpacks the operands, with zeros in their absent rows, and packs the result.
func (e *emitter) emitPaddedAttention(n *packedNode) ir.ID {
	padded, index := n.Node, Index{To: n.computed.set}
	for i, x := range n.Inputs() {
		padded.In[i] = e.read(x, rowView{})
	}
	if n.support.isPartial() {
		index.FillerIndex = -1
	}
	return e.gatherRows(e.AddNode(padded), n.computed.axis, index, e.packShape(n.Shape, n.computed))
}

// isMask reports whether n defines a set, and so is computed whole.
func (*emitter) isMask(n *packedNode) bool {
	return n.support != n.computed && n.support.isPartial()
}

// read returns a node with the view v of node id, which it gathers from the computed part as needed.
func (e *emitter) read(id ir.ID, v rowView) ir.ID {
	n := &e.nodes[id]
	if v == n.computed {
		return e.ids[id]
	}
	source, index, axis := e.ids[id], Index{From: n.computed.set, To: v.set}, v.axis
	if n.support.isPartial() && n.support.axis == v.axis {
		index.FillerIndex = -1
	}
	hasExamples, hasPositions := n.Shape.Dims[0] < 0, n.Shape.Rank > 0 && n.Shape.Dims[axis] != 1
	switch {
	case !v.isPartial():
		axis = n.computed.axis
	case !hasExamples && !hasPositions:
		return source
	case n.computed.isPartial() && n.computed.axis != axis:
		source, index.From = e.read(id, rowView{}), 0
	}
	if v.isPartial() && !hasExamples {
		index.From = ByPosition
	} else if v.isPartial() && !hasPositions {
		index.From = ByExample
	}
	return e.gatherRows(source, axis, index, e.packShape(n.Shape, v))
}

// gatherRows returns the rows of source that index lists, in the given shape. Both have their positions along axis.
func (e *emitter) gatherRows(source ir.ID, axis int32, index Index, shape ir.Shape) ir.ID {
	// split returns a shape as [examples, outer, positions, inner].
	split := func(s ir.Shape) ir.Shape {
		inner := s.Stride(axis)
		if axis == 0 {
			return ir.ShapeOf(1, 1, int(s.Dims[0]), inner)
		}
		return ir.ShapeOf(int(s.Dims[0]), s.Stride(0)/inner/int(s.Dims[axis]), int(s.Dims[axis]), inner)
	}
	swap := func(s ir.Shape) ir.Shape {
		s.Dims[1], s.Dims[2] = s.Dims[2], s.Dims[1]
		return s
	}
	transpose := func(id ir.ID, s ir.Shape) ir.ID {
		return e.AddNode(ir.Node{Op: ir.Transpose, In: ir.Operands{e.Reshape(id, s)}, Shape: swap(s), Attr: ir.Attr{Perm: [ir.MaxRank]int32{0, 2, 1, 3, 4, 5}}})
	}
	from, to := split(e.Out.Nodes[source].Shape), split(shape)
	rowCount, width := int(to.Dims[0]*to.Dims[2]), int(to.Dims[1]*to.Dims[3])
	table := e.Reshape(transpose(source, from), ir.ShapeOf(int(from.Dims[0]*from.Dims[2]), width))
	indexID := e.indexIDs.Intern(index, func() ir.ID {
		e.indexes = append(e.indexes, index)
		return e.AddNode(ir.Node{Op: ir.Input, Shape: ir.ShapeOf(rowCount), Attr: ir.Attr{Index: int32(e.InputCount + len(e.indexes) - 1)}})
	})
	rows := e.AddNode(ir.Node{Op: ir.Gather, In: ir.Operands{table, indexID}, Shape: ir.ShapeOf(rowCount, width)})
	return e.Reshape(transpose(rows, swap(to)), shape)
}
