// Package padding rewrites a program over padded sequences so that it computes only the rows that matter. A row is one
// position of one example, numbered example·Length + position.
//
// [Find] analyzes a program. For each batch, a backend computes the masks, [Analysis.Measure] gives the [Packing] that
// selects the rewritten program, and [Analysis.FillIndex] gives that program's extra inputs.
package padding

import (
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// An Analysis describes the rows that a program may be able to skip.
type Analysis struct {
	Length int      // positions in an example
	Sets   []RowSet // the first has all rows

	// Masks stores the mask of each set that has one, in buffers that are numbered from BufferCount.
	Masks       *ir.Program
	BufferCount int

	InputCount int // of the program

	program *ir.Program
}

// A RowSet is a subset of a batch's rows.
type RowSet struct {
	Kind     RowSetKind
	From, To int // of a PositionRange
	Source   int // the buffer of NonzeroRows, counted from BufferCount, or the set of PrefixRows

	mask ir.ID
}

// A RowSetKind is the rule that selects the rows of a [RowSet].
type RowSetKind int

// The kinds of set.
const (
	PositionRange RowSetKind = iota // the same positions of each example
	NonzeroRows                     // where a mask is not zero
	PrefixRows                      // those of another set, and the earlier positions of their examples
)

const (
	maxRowSets   = 32
	maxRangeSets = 4
)

// Find returns the sets of rows that p distinguishes. It returns nil unless p has self-attention, and a mask
// over its positions that is cheap to compute before the step.
func Find(p *ir.Program) *Analysis {
	live := p.Live()
	a, isCausal := &Analysis{}, false
	for id := range p.Nodes {
		switch n := &p.Nodes[id]; {
		case n.Op == ir.Input:
			a.InputCount = max(a.InputCount, int(n.Index)+1)
		case live[id] && n.Op == ir.Attention && isSelfAttention(p, n):
			a.Length, isCausal = int(n.Shape.Dims[n.Shape.Rank-2]), isCausal || n.Attention.IsCausal != 0
		}
	}
	if a.Length < 2 {
		return nil
	}
	a.program, a.Sets = p.EliminateCommonSubexpressions(), []RowSet{{To: a.Length}}
	masks := a.collectSets()
	if len(masks) == 0 {
		return nil
	}
	a.Masks = &ir.Program{Nodes: a.program.Nodes}
	for i, mask := range masks[:min(len(masks), maxRowSets/2-len(a.Sets))] {
		a.Sets = append(a.Sets, RowSet{Kind: NonzeroRows, Source: i, mask: mask})
		a.Masks.Stores = append(a.Masks.Stores, ir.Store{Buffer: int32(a.BufferCount + i), Value: mask})
	}
	if isCausal {
		for source := range len(a.Sets) {
			a.Sets = append(a.Sets, RowSet{Kind: PrefixRows, Source: source})
		}
	}
	return a
}

// collectSets adds the ranges that the program slices, and returns the masks.
func (a *Analysis) collectSets() (masks []ir.ID) {
	p := a.program
	isCheap := make([]bool, len(p.Nodes))
	for id, isLive := range p.Live() {
		n := &p.Nodes[id]
		isCheap[id] = isCheapOperation(n.Op) && !slices.ContainsFunc(n.Inputs(), func(x ir.ID) bool { return !isCheap[x] })
		if !isLive {
			continue
		}
		if n.Op == ir.Load {
			a.BufferCount = max(a.BufferCount, int(n.Index)+1)
		}
		if set, ok := a.findRange(n); ok && len(a.Sets) < maxRangeSets && !slices.Contains(a.Sets, set) {
			a.Sets = append(a.Sets, set)
		}
		mask, ok := n.In[1], n.Op == ir.Mask
		if n.Op == ir.Attention {
			mask, ok = findKeyMask(p, n)
		}
		for ok && (p.Nodes[mask].Op == ir.Reshape || p.Nodes[mask].Op == ir.Broadcast) {
			mask = p.Nodes[mask].In[0]
		}
		shape := p.Nodes[mask].Shape
		if _, hasRows := a.findAxis(shape, 1); ok && hasRows && isCheap[mask] && shape.Size(1) == a.Length && !slices.Contains(masks, mask) {
			masks = append(masks, mask)
		}
	}
	return masks
}

// isCheapOperation reports whether op is deterministic and takes linear time.
func isCheapOperation(op ir.Op) bool {
	return op != ir.Uniform && op <= ir.ReduceMax || op >= ir.GatherElements && op <= ir.SuffixSum
}

// isSelfAttention reports whether the queries and keys of n are the positions of each example, with at most a bias for each key.
func isSelfAttention(p *ir.Program, n *ir.Node) bool {
	queries, keys, bias := p.Nodes[n.In[ir.AttentionQueries]].Shape, p.Nodes[n.In[ir.AttentionKeys]].Shape, p.Nodes[n.In[ir.AttentionBias]].Shape
	axis := queries.Rank - 2
	return axis > 0 && queries.Dims[0] == -1 && keys.Dims[0] == -1 && queries.Dims[axis] == keys.Dims[axis] && (bias.Rank == 0 || bias.Dims[axis] == 1)
}

// findKeyMask returns the value whose zeros make the bias of an attention −∞.
func findKeyMask(p *ir.Program, attention *ir.Node) (mask ir.ID, ok bool) {
	bias := &p.Nodes[attention.In[ir.AttentionBias]]
	for bias.Op == ir.Reshape {
		bias = &p.Nodes[bias.In[0]]
	}
	hidden := &p.Nodes[bias.In[2]]
	return bias.In[0], bias.Op == ir.Where && hidden.Op == ir.Const && math.IsInf(float64(hidden.Value), -1)
}

// findRange returns the positions that a Slice or a Pad concerns, if they are at most half of all.
func (a *Analysis) findRange(n *ir.Node) (RowSet, bool) {
	if n.Op != ir.Slice && n.Op != ir.Pad || n.Axis != 1 {
		return RowSet{}, false
	}
	part, whole := n.Shape, a.program.Nodes[n.In[0]].Shape
	if n.Op == ir.Pad {
		part, whole = whole, part
	}
	return RowSet{From: int(n.From), To: int(n.From + part.Dims[1])}, a.hasRows(whole, 1) && 2*int(part.Dims[1]) <= a.Length
}

// hasRows reports whether shape is [batch, ..., positions, ...] with the positions along axis, or, if axis is 0, [batch·positions, ...].
func (a *Analysis) hasRows(shape ir.Shape, axis int32) bool {
	if _, power := shape.Count(); power != 1 {
		return false
	}
	if axis == 0 {
		return int(shape.Dims[0]) == -a.Length
	}
	return shape.Dims[0] == -1 && int(shape.Dims[axis]) == a.Length
}

// findAxis returns the axis of positions that has the given stride.
func (a *Analysis) findAxis(shape ir.Shape, stride int) (int32, bool) {
	for axis := range shape.Rank {
		if a.hasRows(shape, axis) && shape.Stride(axis) == stride {
			return axis, true
		}
	}
	return 0, false
}
