package padding

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A rowView is the rows of a value that are in a set, with the positions along axis. The zero rowView is the whole value.
// Its packed form has one example, whose positions are the set's rows and then its filler rows.
type rowView struct {
	set  int
	axis int32
}

func (v rowView) isPartial() bool { return v.set > 0 }

func (v rowView) along(axis int32) rowView { return rowView{v.set, axis} }

// A packer rewrites a program to compute only the rows that are read and not zero.
//
// A filler row is zero in a value with a support, so it adds nothing to a sum. In other values it starts as a copy of a
// real row, so it stays finite.
type packer struct {
	*Analysis
	Packing
	batch int // or AnyBatch
	nodes []packedNode
}

type packedNode struct {
	ir.Node
	support  rowView              // the result is zero outside it
	demand   rowView              // all users read only this
	isUsed   bool                 // demand is set
	isFixed  bool                 // computed and reads do not depend on demand
	computed rowView              // the part of the result that is computed
	reads    [ir.MaxArity]rowView // the part of each operand that this needs
}

// AnyBatch makes [Analysis.Pack] keep the batch axis of each value that is not packed, and compute attention in padded form.
const AnyBatch = 0

// Pack returns the program for batches of the given size and packing. Its last inputs are the returned indexes.
//
// Unless batch is [AnyBatch], an attention's positions can be those of several examples; see [ir.AttentionAttr].
func (a *Analysis) Pack(batch int, packing Packing) (*ir.Program, []Index) {
	r := packer{a, packing, batch, make([]packedNode, len(a.program.Nodes))}
	for id := range r.nodes {
		r.nodes[id].Node = a.program.Nodes[id]
		r.propagateZeros(ir.ID(id))
	}
	for _, s := range a.program.Stores {
		r.nodes[s.Value].isUsed = true
	}
	for id := range slices.Backward(r.nodes) {
		if n := &r.nodes[id]; n.isUsed {
			r.propagateDemand(n)
		}
	}
	return r.emitProgram()
}

// selectSet returns the view of the first set that equals the given one, or the whole value if there is no such set.
func (r *packer) selectSet(axis int32, matches func(RowSet) bool) rowView {
	if set := slices.IndexFunc(r.Sets, matches); set > 0 && r.findFirstEqual(set) > 0 {
		return rowView{r.findFirstEqual(set), axis}
	}
	return rowView{}
}

// selectRange returns the rows of the larger value that a Slice or a Pad concerns.
func (r *packer) selectRange(n *packedNode) rowView {
	positions, ok := r.findRange(&n.Node)
	return r.selectSet(1, func(set RowSet) bool { return ok && set == positions })
}

// join returns a view that contains a and b.
func (r *packer) join(a, b rowView) rowView {
	switch {
	case a.axis != b.axis:
	case r.contains(a.set, b.set):
		return a
	case r.contains(b.set, a.set):
		return b
	}
	return rowView{}
}

// restrict makes n compute only the rows v of its result, or of attention those and their keys, if that needs only rows of its operands.
func (r *packer) restrict(n *packedNode, v rowView) bool {
	if !v.isPartial() || !r.hasRows(n.Shape, v.axis) {
		return false
	}
	var reads [ir.MaxArity]rowView
	for i := range n.Inputs() {
		reads[i] = v
	}
	ok := true
	switch n.Op {
	case ir.Reshape:
		reads[0].axis, ok = r.findAxis(r.nodes[n.In[0]].Shape, n.Shape.Stride(v.axis))
	case ir.Transpose:
		reads[0].axis, ok = n.Perm[v.axis], n.Perm[0] == 0
	case ir.Slice, ir.Pad, ir.Concat, ir.GatherElements, ir.ScatterElements, ir.PrefixSum, ir.SuffixSum:
		ok = n.Axis != 0 && n.Axis != v.axis
	case ir.Broadcast, ir.Sum, ir.ReduceMax:
	case ir.LayerNorm, ir.LayerNormGrad, ir.RMSNorm, ir.RMSNormGrad, ir.LogSoftmax:
		ok = v.axis != n.Shape.Rank-1
	case ir.CrossEntropy, ir.CrossEntropyGrad:
		ok = v.axis == 0
	case ir.Gather:
		reads[0], ok = rowView{}, v.axis == 0
	case ir.MatMul:
		reads[1], ok = rowView{}, n.Shape.Rank == 2 && v.axis == 0 && n.Transposed&ir.TransposeA == 0
	case ir.Attention, ir.AttentionGrad:
		return r.restrictAttention(n, v)
	default:
		ok = n.Op.Elementwise()
	}
	if ok {
		n.computed, n.reads = v, reads
	}
	return ok
}

// restrictAttention uses one set for the queries and the keys: the given queries, and the keys that are visible to them.
func (r *packer) restrictAttention(n *packedNode, queries rowView) bool {
	last := n.Shape.Rank - 1
	if queries.axis != last-1 || !isSelfAttention(r.program, &n.Node) || n.Op == ir.AttentionGrad && n.Index == ir.AttentionBias {
		return false
	}
	var v rowView
	switch mask, hasMask := findKeyMask(r.program, &n.Node); {
	case n.Attention.IsCausal != 0 && r.Sets[queries.set].Kind == PrefixRows:
		v = queries
	case n.Attention.IsCausal != 0:
		v = r.selectSet(queries.axis, func(set RowSet) bool { return set.Kind == PrefixRows && set.Source == queries.set })
	case hasMask && r.nodes[n.In[ir.AttentionBias]].Shape.Dims[0] == -1:
		if keys := r.nodes[mask]; keys.support.isPartial() && keys.Shape.Stride(keys.support.axis) == 1 {
			v = r.join(queries, keys.support.along(queries.axis))
		}
	}
	if !v.isPartial() {
		return false
	}
	for i := range n.Inputs() {
		n.reads[i] = v
	}
	n.reads[ir.AttentionBias], n.reads[ir.AttentionKeySeeds] = v.along(last), v.along(last)
	if n.computed = v; r.batch == AnyBatch {
		n.reads[ir.AttentionBias] = rowView{} // which hides the absent keys
	} else {
		n.Attention.RowSet = int32(v.set)
	}
	return true
}

// propagateZeros restricts a node to the rows that are not zero, or to the terms of its sums that are not.
func (r *packer) propagateZeros(id ir.ID) {
	n := &r.nodes[id]
	maskAxis, _ := r.findAxis(n.Shape, 1)
	if n.support = r.selectSet(maskAxis, func(set RowSet) bool { return set.Kind == NonzeroRows && set.mask == id }); n.support.isPartial() {
		n.isFixed = true
		return
	}
	if v := r.selectRange(n); v.isPartial() {
		if n.isFixed = true; n.Op == ir.Slice {
			n.reads[0] = v
		} else {
			n.support, n.computed = v, v
		}
		return
	}
	v, operand := r.findZeroRows(n)
	if !v.isPartial() {
		n.isFixed = n.Op == ir.AttentionGrad // the gradient of a key needs all queries
		return
	}
	ok := true
	switch {
	case n.sumsRows(v.axis):
		n.reads[0], n.reads[1], n.isFixed = v, v, true
		return
	case n.Op == ir.Reshape:
		v.axis, ok = r.findAxis(n.Shape, r.nodes[n.In[0]].Shape.Stride(v.axis))
	case n.Op == ir.Transpose:
		v.axis = int32(slices.Index(n.Perm[:], v.axis))
	case n.Op == ir.MatMul:
		ok = operand == 0
	}
	if ok && r.restrict(n, v) {
		n.support = n.computed
	}
	n.isFixed = n.support.isPartial() || n.Op == ir.AttentionGrad
}

// findZeroRows returns the rows of an operand outside which every term of n is zero.
func (r *packer) findZeroRows(n *packedNode) (v rowView, operand int) {
	factors := n.Op.ListZeroFactors()
	switch n.Op {
	case ir.Add, ir.Sub, ir.Concat:
		return r.join(r.nodes[n.In[0]].support, r.nodes[n.In[1]].support), 0
	case ir.Mask:
		factors = []int{0, 1}
	case ir.Slice, ir.Pad, ir.Broadcast, ir.Scatter, ir.Detach:
		factors = []int{0}
	case ir.CrossEntropyGrad:
		factors = []int{2}
	}
	for _, i := range factors {
		if support := r.nodes[n.In[i]].support; support.isPartial() && r.contains(v.set, support.set) {
			v, operand = support, i
		}
	}
	return v, operand
}

// sumsRows reports whether n is a sum over all rows of its operands, whose positions are along axis.
func (n *packedNode) sumsRows(axis int32) bool {
	switch n.Op {
	case ir.Sum:
		return n.Axes.Has(0) && n.Axes.Has(int(axis))
	case ir.MatMul:
		return n.Transposed == ir.TransposeA && n.Shape.Rank == 2 && axis == 0
	}
	return n.Op == ir.Scatter && axis == 0
}

// propagateDemand restricts n to what its users read, and records what it reads.
func (r *packer) propagateDemand(n *packedNode) {
	if !n.isFixed {
		r.restrict(n, n.demand)
	}
	for i, id := range n.Inputs() {
		x, read := &r.nodes[id], n.reads[i]
		if !r.hasRows(x.Shape, read.axis) {
			read = rowView{}
		}
		if x.isUsed {
			read = r.join(x.demand, read)
		}
		x.isUsed, x.demand = true, read
	}
}
