package plan

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A window selects the indices i for which i mod period lies in [from, from+length). The zero window selects all.
// A window over the elements of a row-major array is invariant under reshaping.
type window struct{ period, from, length int }

func (w window) isPartial() bool { return w.period > 0 }

func (w window) scale(factor int) window {
	return window{w.period * factor, w.from * factor, w.length * factor}
}

// A selection is a window over the indices of one axis.
type selection struct {
	axis int32
	window
}

// selectAxis converts a window over the elements of shape to one over an axis, if there is one.
func (w window) selectAxis(shape ir.Shape) (selection, bool) {
	for axis := range shape.Rank {
		if stride := shape.Stride(axis); stride < w.period {
			s := selection{axis, window{w.period / stride, w.from / stride, w.length / stride}}
			return s, s.scale(stride) == w && int(shape.Dims[axis])%s.period == 0
		}
	}
	return selection{}, false
}

// toElements converts s to a window over the elements of shape, which may broadcast along the axis.
func (s selection) toElements(shape ir.Shape) window {
	if shape.Rank == 0 || shape.Dims[s.axis] == 1 {
		return window{}
	}
	return s.scale(shape.Stride(s.axis))
}

// compact returns the shape of the elements of shape that w selects.
func (w window) compact(shape ir.Shape) ir.Shape {
	if !w.isPartial() {
		return shape
	}
	s, ok := w.selectAxis(shape)
	if !ok {
		return ir.ShapeOf(shape.Size(1) / w.period * w.length)
	}
	shape.Dims[s.axis] = shape.Dims[s.axis] / int32(s.period) * int32(s.length)
	return shape
}

// A pruner rewrites a program to skip the rows that only a Slice discards, and the rows that a Pad makes zero.
// A classifier that reads one token thus runs its last block's queries and MLP, and their gradients, on that token alone.
type pruner struct {
	ir.Builder
	nodes []prunedNode
	views ir.Interner[view, ir.ID]
}

type prunedNode struct {
	ir.Node
	support  window              // the result is zero outside it
	demand   window              // all users read only this
	isUsed   bool                // demand is set
	computed window              // the part of the result that is computed
	reads    [ir.MaxArity]window // the part of each operand that this needs
	id       ir.ID               // of the computed part, in the new program
}

// A view is the part of a node that a window selects.
type view struct {
	id ir.ID
	window
}

// pruneRows returns p for one batch size, without the rows that do not affect its stores.
func pruneRows(p *ir.Program, batch int) *ir.Program {
	r := pruner{nodes: make([]prunedNode, len(p.Nodes)), views: ir.Interner[view, ir.ID]{}}
	r.Out.Nodes = make([]ir.Node, 0, len(p.Nodes))
	for id := range p.Nodes {
		n := &r.nodes[id]
		n.Node = p.Nodes[id]
		n.Shape = n.Shape.At(batch)
		r.propagateZeros(n)
	}
	for _, s := range p.Stores {
		r.nodes[s.Value].isUsed = true
	}
	for id := range slices.Backward(r.nodes) {
		if n := &r.nodes[id]; n.isUsed {
			r.propagateDemand(n)
		}
	}
	for id := range r.nodes {
		if n := &r.nodes[id]; n.isUsed || n.Op == ir.Input {
			r.emit(n)
		}
	}
	for _, s := range p.Stores {
		r.Out.Stores = append(r.Out.Stores, ir.Store{Buffer: s.Buffer, Value: r.read(view{id: s.Value})})
	}
	return &r.Out
}

func (r *pruner) operand(n *prunedNode, i int) *prunedNode { return &r.nodes[n.In[i]] }

// windowOfPart returns the elements of the larger array that a Slice or a Pad concerns, if skipping the rest is worthwhile.
func windowOfPart(n *prunedNode, part, whole ir.Shape) window {
	if n.Axis == whole.Rank-1 || 2*part.Dims[n.Axis] > whole.Dims[n.Axis] {
		return window{}
	}
	return window{int(whole.Dims[n.Axis]), int(n.From), int(part.Dims[n.Axis])}.scale(whole.Stride(n.Axis))
}

// selectOperands returns the part of each operand that the part s of an axis of the result reads, if that is not all.
func (r *pruner) selectOperands(n *prunedNode, s selection) (reads [ir.MaxArity]window, ok bool) {
	last := n.Shape.Rank - 1
	switch n.Op {
	case ir.Transpose:
		s.axis, ok = n.Perm[s.axis], true
	case ir.Slice:
		ok = s.axis != n.Axis
	case ir.Sum, ir.Broadcast:
		ok = true
	case ir.LayerNorm, ir.LayerNormGrad, ir.RMSNorm, ir.RMSNormGrad, ir.LogSoftmax:
		ok = s.axis != last
	case ir.MatMul:
		ok = last == 1 && s.axis == 0 && n.Transposed&ir.TransposeA == 0
	case ir.Attention, ir.AttentionGrad:
		ok = s.axis == last-1 && n.hasIndependentQueries() && n.Index != ir.AttentionKeys && n.Index != ir.AttentionValues
	default:
		ok = n.Op.Elementwise()
	}
	if !ok {
		return reads, false
	}
	reads = r.selectAll(n, s)
	if n.Op == ir.MatMul {
		reads[1] = window{}
	}
	return reads, true
}

// selectAll applies s to every operand that has the axis. The keys and values of attention have no query axis.
func (r *pruner) selectAll(n *prunedNode, s selection) (reads [ir.MaxArity]window) {
	for i := range n.Inputs() {
		reads[i] = s.toElements(r.operand(n, i).Shape)
	}
	if n.Op == ir.Attention || n.Op == ir.AttentionGrad {
		reads[ir.AttentionKeys], reads[ir.AttentionValues] = window{}, window{}
	}
	return reads
}

// restrict makes n compute only the part w of its result, if that needs only parts of its operands.
func (r *pruner) restrict(n *prunedNode, w window) bool {
	reads, ok := [ir.MaxArity]window{w}, n.Op == ir.Reshape
	if s, isAligned := w.selectAxis(n.Shape); isAligned && !ok {
		reads, ok = r.selectOperands(n, s)
	}
	if ok {
		n.computed, n.reads = w, reads
	}
	return ok
}

// hasIndependentQueries reports whether the keys that a query of an attention sees do not depend on its index.
func (n *prunedNode) hasIndependentQueries() bool {
	return n.Attention.IsCausal == 0 && n.Attention.RowSet == 0
}

// propagateZeros restricts n to the rows that are not zero, or to the terms of its sums that are not.
func (r *pruner) propagateZeros(n *prunedNode) {
	if n.Op == ir.Pad {
		n.support = windowOfPart(n, r.operand(n, 0).Shape, n.Shape)
		n.computed = n.support
	}
	factors := n.Op.ListZeroFactors()
	if a, b := r.operand(n, 0), r.operand(n, 1); (n.Op == ir.Add || n.Op == ir.Sub) && a.support == b.support && a.Shape == b.Shape {
		factors = []int{0}
	}
	for _, i := range factors {
		x := r.operand(n, i)
		s, isAligned := x.support.selectAxis(x.Shape)
		switch {
		case !x.support.isPartial():
			continue
		case n.Op == ir.Reshape:
			r.restrict(n, x.support)
		case !isAligned:
			continue
		case n.sumsOver(s.axis):
			n.reads = r.selectAll(n, s)
			return
		case n.Op == ir.MatMul && i == 1:
			continue
		case n.Op == ir.Transpose:
			s.axis = int32(slices.Index(n.Perm[:], s.axis))
			fallthrough
		default:
			if _, ok := r.selectOperands(n, s); !ok || !r.restrict(n, s.toElements(n.Shape)) {
				continue
			}
		}
		n.support = n.computed
		return
	}
}

// sumsOver reports whether n is a sum over the given axis of its operands.
func (n *prunedNode) sumsOver(axis int32) bool {
	switch n.Op {
	case ir.Sum:
		return n.Axes.Has(int(axis))
	case ir.MatMul:
		return n.Transposed == ir.TransposeA && n.Shape.Rank == 2 && axis == 0
	case ir.AttentionGrad:
		return (n.Index == ir.AttentionKeys || n.Index == ir.AttentionValues) && axis == n.Shape.Rank-2 && n.hasIndependentQueries()
	}
	return false
}

// propagateDemand restricts n to what its users read, and records what it reads.
func (r *pruner) propagateDemand(n *prunedNode) {
	isRestricted := n.computed.isPartial() || n.reads != [ir.MaxArity]window{}
	if !isRestricted && (!n.demand.isPartial() || !r.restrict(n, n.demand)) && n.Op == ir.Slice {
		n.reads[0] = windowOfPart(n, n.Shape, r.operand(n, 0).Shape)
	}
	for i := range n.Inputs() {
		switch x := r.operand(n, i); {
		case !x.isUsed:
			x.isUsed, x.demand = true, n.reads[i]
		case x.demand != n.reads[i]:
			x.demand = window{}
		}
	}
}

// emit adds the computed part of n to the new program.
func (r *pruner) emit(n *prunedNode) {
	emitted := n.Node
	emitted.Shape = n.computed.compact(n.Shape)
	for i, x := range n.Inputs() {
		emitted.In[i] = r.read(view{x, n.reads[i]})
	}
	if n.Op == ir.Pad && n.computed.isPartial() || n.Op == ir.Slice && !n.computed.isPartial() && n.reads[0].isPartial() {
		n.id = r.Reshape(emitted.In[0], emitted.Shape) // the operand is already the part
		return
	}
	n.id = r.AddNode(emitted)
}

// read returns a node with the elements of v, which it pads or slices from the computed part as needed.
func (r *pruner) read(v view) ir.ID {
	n := &r.nodes[v.id]
	if v.window == n.computed {
		return n.id
	}
	return r.views.Intern(v, func() ir.ID {
		resize := func(op ir.Op, id ir.ID, w window, oldWidth, newWidth int) ir.ID {
			rows := n.Shape.Size(1) / w.period
			in := ir.Operands{r.Reshape(id, ir.ShapeOf(rows, oldWidth))}
			resized := r.AddNode(ir.Node{Op: op, In: in, Shape: ir.ShapeOf(rows, newWidth), Attr: ir.Attr{Axis: 1, From: int32(w.from)}})
			return r.Reshape(resized, v.compact(n.Shape))
		}
		if v.isPartial() {
			return resize(ir.Slice, r.read(view{id: v.id}), v.window, v.period, v.length)
		}
		return resize(ir.Pad, n.id, n.computed, n.computed.length, n.computed.period)
	})
}
