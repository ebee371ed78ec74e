package plan

import (
	"math/bits"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// MicroBatches is a step split into three programs, so that a large batch can run in micro-batches with gradient
// accumulation. The programs use the step's buffers and, numbered after those, extra buffers that start as zeros,
// except that the first extra buffer holds the size of the whole batch.
type MicroBatches struct {
	Prologue *ir.Program // once: the values that do not depend on the batch
	Body     *ir.Program // for each micro-batch: its terms of the sums over the batch, and its per-example results
	Epilogue *ir.Program // once: the values that depend on the sums

	Size    int   // examples in a micro-batch
	Buffers int   // the number of the step's buffers
	Extra   []int // the lengths of the other buffers
	Rows    []Row // the buffers that the body fills example by example
}

// A Row is the number of elements that each example has in a buffer.
type Row struct{ Buffer, Len int }

// A role classifies how a node depends on the batch.
type role int

const (
	batchInvariant role = iota // not at all
	perExample                 // row by row: axis 0 runs over the examples, in order
	batchSum                   // as a sum over the examples
	postSum                    // through such sums
	crossExample               // in some other way
)

// Split returns p in micro-batches, or nil if examples affect each other other than through sums at the end.
func Split(p *ir.Program) *MicroBatches {
	live := p.Live()
	roles := make([]role, len(p.Nodes))
	c, widest := &MicroBatches{Extra: []int{1}}, 1
	for id := range p.Nodes {
		n := &p.Nodes[id]
		if !live[id] && n.Op != ir.Input {
			continue
		}
		switch roles[id] = roleOf(p, n, roles); {
		case roles[id] == crossExample:
			return nil
		case roles[id] == perExample:
			widest = max(widest, n.Shape.Size(1))
		case n.Op == ir.Load:
			c.Buffers = max(c.Buffers, int(n.Index)+1)
		}
	}
	for _, s := range p.Stores {
		c.Buffers = max(c.Buffers, int(s.Buffer)+1)
		loads := func(n ir.Node) bool { return n.Op == ir.Load && n.Index == s.Buffer }
		if roles[s.Value] == perExample && slices.ContainsFunc(p.Nodes, loads) {
			return nil
		}
	}
	// Enough examples to amortize reading the weights, and few enough for a value to stay in the cache.
	const minSize, maxSize, elements = 32, 256, 1 << 19
	c.Size = 1 << (bits.Len(uint(min(max(elements/widest, minSize), maxSize))) - 1)
	c.divide(p, live, roles)
	return c
}

func roleOf(p *ir.Program, n *ir.Node, roles []role) role {
	var from [crossExample]bool
	for _, x := range n.Inputs() {
		from[roles[x]] = true
	}
	_, power := n.Shape.Count()
	switch afterSum := from[batchSum] || from[postSum]; {
	case power == 0 && !from[perExample] && afterSum:
		return postSum
	case power == 0 && !from[perExample]:
		return batchInvariant
	case afterSum:
		return crossExample
	case power == 0 && (n.Op == ir.Sum || n.Op == ir.MatMul || n.Op == ir.ConvFilterGrad || n.Op == ir.RescaleCoefficientGrad || n.Op == ir.Scatter):
		return batchSum
	case power != 1 || n.Shape.Dims[0] > 0 || !keepsRows(p, n):
		return crossExample
	}
	return perExample
}

// keepsRows reports whether n, whose axis 0 is the batch, computes an example's rows from that example alone.
func keepsRows(p *ir.Program, n *ir.Node) bool {
	batched := func(i int) bool { return p.Nodes[n.In[i]].Shape.Dims[0] < 0 }
	switch n.Op {
	case ir.Load, ir.Iota, ir.Scatter, ir.ConvFilterGrad:
		return false
	case ir.Slice, ir.Pad, ir.Concat, ir.GatherElements, ir.ScatterElements, ir.PrefixSum, ir.SuffixSum:
		return n.Axis > 0
	case ir.LogSoftmax:
		return n.Shape.Rank > 1
	case ir.Attention, ir.AttentionGrad:
		return n.Shape.Rank > 2
	case ir.Gather:
		return !batched(0)
	case ir.Conv, ir.ConvInputGrad:
		return !batched(1)
	}
	return true
}

// divide builds the three programs. Each starts as a copy of p; what it does not store is dead.
func (c *MicroBatches) divide(p *ir.Program, live []bool, roles []role) {
	nodes := slices.Clone(p.Nodes)
	for id, n := range nodes {
		if n.Op == ir.BatchSize {
			nodes[id] = load(c.Buffers, n.Shape)
		}
	}
	c.Prologue, c.Body, c.Epilogue = &ir.Program{Nodes: nodes}, &ir.Program{Nodes: slices.Clone(nodes)}, &ir.Program{Nodes: slices.Clone(nodes)}

	// handOver makes the epilogue read a node from a new buffer.
	passToEpilogue := func(id ir.ID) ir.Node {
		shape := nodes[id].Shape
		c.Epilogue.Nodes[id] = load(c.Buffers+len(c.Extra), shape)
		c.Extra = append(c.Extra, shape.Size(1))
		return c.Epilogue.Nodes[id]
	}
	hoist := func(id ir.ID) {
		for nodes[id].Op == ir.Reshape || nodes[id].Op == ir.Detach {
			id = nodes[id].In[0]
		}
		if op := c.Body.Nodes[id].Op; roles[id] == batchInvariant && op != ir.Load && op != ir.Scalar && op != ir.Const {
			c.Body.Nodes[id] = passToEpilogue(id)
			c.Prologue.Stores = append(c.Prologue.Stores, ir.Store{Buffer: c.Body.Nodes[id].Index, Value: id})
		}
	}
	for id, n := range nodes {
		if !live[id] || roles[id] != perExample && roles[id] != batchSum {
			continue
		}
		for _, x := range n.Inputs() {
			hoist(x)
		}
		if roles[id] == batchSum {
			sum, next := passToEpilogue(ir.ID(id)), ir.ID(len(c.Body.Nodes))
			c.Body.Nodes = append(c.Body.Nodes, sum, ir.Node{Op: ir.Add, In: ir.Operands{next, ir.ID(id)}, Shape: n.Shape})
			c.Body.Stores = append(c.Body.Stores, ir.Store{Buffer: sum.Index, Value: next + 1})
		}
	}
	for id, n := range nodes {
		if live[id] && n.Op == ir.Uniform { // both prologue and epilogue may need the same samples
			hoist(ir.ID(id))
		}
	}
	for _, s := range p.Stores {
		if roles[s.Value] == perExample {
			c.Body.Stores = append(c.Body.Stores, s)
			c.Rows = append(c.Rows, Row{int(s.Buffer), nodes[s.Value].Shape.Size(1)})
		} else {
			c.Epilogue.Stores = append(c.Epilogue.Stores, s)
		}
	}
}

func load(buffer int, shape ir.Shape) ir.Node {
	return ir.Node{Op: ir.Load, Shape: shape, Attr: ir.Attr{Index: int32(buffer)}}
}
