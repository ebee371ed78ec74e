package plan

import (
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A chunk of logits has at least minLogitCount elements. Each chunk reads all weights, so with a large output layer it
// has up to maxChunkRows rows, and half the size of the weights.
const (
	minLogitCount = 1 << 20
	maxChunkRows  = 384
	minClassCount = 1 << 10
)

// A chunker rewrites the operations on a large matrix of logits to run on one chunk of rows after another, from the
// output layer to its gradients. The matrix of a language model, [tokens, vocabulary], is then never stored whole.
type chunker struct {
	ir.Builder
	*ir.Program
	rowCount, width int
	members         []ir.ID // the nodes that run for each chunk, in order
	roles           []chunkRole
}

// A chunkRole classifies how a node depends on the logits.
type chunkRole int

const (
	independent chunkRole = iota
	dependent             // through the joined results of the chunks
	wideRows              // row by row, at the width of the logits
	narrowRows            // row by row; the chunks are concatenated
	rowSum                // as a sum over the rows; the chunks are added
)

// chunkLogits returns p, whose shapes are for one batch size, with its logits in chunks where that is possible.
// countRows returns the most rows that a chunk may have, for an output layer of the given size.
func chunkLogits(p *ir.Program, countRows func(depth, width int) int) *ir.Program {
	for id := 0; id < len(p.Nodes); id++ { //nolint:intrange // the loop replaces p by a longer program
		n := &p.Nodes[id]
		if n.Op != ir.MatMul || n.Shape.Rank != 2 || n.Transposed&ir.TransposeA != 0 {
			continue
		}
		c := chunker{Program: p, rowCount: int(n.Shape.Dims[0]), width: int(n.Shape.Dims[1])}
		if maxRowCount := countRows(widthOf(p.Nodes[n.In[0]].Shape), c.width); c.rowCount > maxRowCount && c.collectMembers(ir.ID(id)) {
			p = c.emitProgram(maxRowCount)
		}
	}
	return p
}

func countChunkRows(depth, width int) int {
	if width < minClassCount {
		return math.MaxInt
	}
	return max(minLogitCount/width, min(depth/2, maxChunkRows), 1)
}

// collectMembers follows the result of a matmul, and reports whether it reaches a cross-entropy and nothing needs all of it.
func (c *chunker) collectMembers(product ir.ID) bool {
	c.roles = make([]chunkRole, len(c.Nodes))
	c.roles[product], c.members = wideRows, []ir.ID{product}
	hasLoss := false
	for id, isLive := range c.Live() {
		n := &c.Nodes[id]
		reads := func(role chunkRole) bool {
			return slices.ContainsFunc(n.Inputs(), func(x ir.ID) bool { return c.roles[x] == role })
		}
		switch {
		case !isLive:
			continue
		case reads(wideRows):
			if c.roles[id] = c.classify(n); c.roles[id] == independent || reads(dependent) || reads(rowSum) {
				return false
			}
		case n.Op == ir.Reshape && reads(narrowRows) && c.hasRows(n.Shape):
			c.roles[id] = narrowRows
		case reads(dependent) || reads(narrowRows) || reads(rowSum):
			c.roles[id] = dependent
			continue
		default:
			continue
		}
		c.members, hasLoss = append(c.members, ir.ID(id)), hasLoss || n.Op == ir.CrossEntropy || n.Op == ir.CrossEntropyGrad
	}
	return hasLoss && !slices.ContainsFunc(c.Stores, func(s ir.Store) bool { return c.roles[s.Value] == wideRows })
}

// widthOf returns the length of a row. A vector has one element for each.
func widthOf(shape ir.Shape) int {
	if shape.Rank < 2 {
		return 1
	}
	return int(shape.Dims[shape.Rank-1])
}

func (c *chunker) hasRows(shape ir.Shape) bool { return shape.Size(1) == c.rowCount*widthOf(shape) }

// classify returns the role of a node that reads wide rows, or independent if it cannot run in chunks.
func (c *chunker) classify(n *ir.Node) chunkRole {
	lastAxis := ir.Axes(1) << max(n.Shape.Rank-1, 0)
	isUnaligned := func(x ir.ID) bool { s := c.Nodes[x].Shape; return !c.hasRows(s) && s.Size(1) != widthOf(s) }
	switch {
	case n.Op == ir.Reshape && widthOf(n.Shape) == c.width, n.Op == ir.LogSoftmax, n.Op == ir.CrossEntropyGrad,
		n.Op.Elementwise() && c.hasRows(n.Shape) && !slices.ContainsFunc(n.Inputs(), isUnaligned):
		return wideRows
	case n.Op == ir.CrossEntropy, (n.Op == ir.Sum || n.Op == ir.ReduceMax) && n.Axes == lastAxis,
		n.Op == ir.MatMul && n.Shape.Rank == 2 && n.Transposed&ir.TransposeA == 0 && c.roles[n.In[1]] == independent:
		return narrowRows
	case n.Op == ir.Sum && n.Axes&lastAxis == 0 && n.Shape.Size(1) == c.width, n.Op == ir.MatMul && n.Shape.Rank == 2 && n.Transposed == ir.TransposeA:
		return rowSum
	}
	return independent
}

// emitProgram puts the chunks where the last member was, and the nodes that depend on them after that.
func (c *chunker) emitProgram(maxRowCount int) *ir.Program {
	ids, last := make([]ir.ID, len(c.Nodes)), c.members[len(c.members)-1]
	emit := func(isSelected func(id ir.ID) bool) {
		for id, n := range c.Nodes {
			if isSelected(ir.ID(id)) {
				for i, x := range n.Inputs() {
					n.In[i] = ids[x]
				}
				ids[id] = c.AddNode(n)
			}
		}
	}
	emit(func(id ir.ID) bool { return c.roles[id] == independent && id < last })
	chunkCount := (c.rowCount-1)/maxRowCount + 1
	for i := range chunkCount {
		c.emitChunk(ids, i*c.rowCount/chunkCount, (i+1)*c.rowCount/chunkCount)
	}
	for _, id := range c.members {
		if c.roles[id] != wideRows {
			ids[id] = c.Reshape(ids[id], c.Nodes[id].Shape)
		}
	}
	emit(func(id ir.ID) bool { return c.roles[id] == dependent || c.roles[id] == independent && id > last })
	for _, s := range c.Stores {
		c.Out.Stores = append(c.Out.Stores, ir.Store{Buffer: s.Buffer, Value: ids[s.Value]})
	}
	return &c.Out
}

// emitChunk adds the members for the rows from..to, and joins their results to those of the earlier chunks, in ids.
func (c *chunker) emitChunk(ids []ir.ID, from, to int) {
	withRows := func(shape ir.Shape, rowCount int) ir.Shape {
		if shape.Rank == 1 {
			return ir.ShapeOf(rowCount)
		}
		return ir.ShapeOf(rowCount, widthOf(shape))
	}
	parts := map[ir.ID]ir.ID{}
	for _, id := range c.members {
		n, role := c.Nodes[id], c.roles[id]
		for i, x := range n.Inputs() {
			switch shape := c.Nodes[x].Shape; {
			case c.roles[x] != independent:
				n.In[i] = parts[x]
			case shape.Rank == 0 || n.Op == ir.MatMul && role != rowSum && i == 1:
				n.In[i] = ids[x]
			case !c.hasRows(shape):
				n.In[i] = c.Reshape(ids[x], withRows(shape, 1))
			default:
				in := ir.Operands{c.Reshape(ids[x], withRows(shape, c.rowCount))}
				n.In[i] = c.AddNode(ir.Node{Op: ir.Slice, In: in, Shape: withRows(shape, to-from), Attr: ir.Attr{From: int32(from)}})
			}
		}
		join := ir.Node{Op: ir.Add, Shape: n.Shape}
		if role != rowSum {
			join, n.Shape = ir.Node{Op: ir.Concat, Shape: withRows(n.Shape, to)}, withRows(n.Shape, to-from)
		} else if n.Op == ir.Sum {
			n.Shape = withRows(n.Shape, 1)
			join.Shape = n.Shape
		}
		if n.Axes != 0 {
			if n.Axes = 1 << 1; role == rowSum {
				n.Axes = 1 << 0
			}
		}
		parts[id] = c.AddNode(n)
		if join.In = (ir.Operands{ids[id], parts[id]}); from == 0 {
			ids[id] = parts[id]
		} else if role != wideRows {
			ids[id] = c.AddNode(join)
		}
	}
}
