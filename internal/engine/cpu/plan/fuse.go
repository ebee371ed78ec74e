package plan

import (
	"cmp"
	"slices"
)

// A step is the nodes of one instruction: a call and any secondary outputs, or the elementwise operations and reductions that share a loop.
type step struct {
	nodes []*node
	grid  grid
	time  int // position among the steps, from 1; 0 while the step is open

	isEpilogue bool // the step is a loop that runs within the previous step, a matmul
}

// A fuser gathers nodes into loops. A loop stays open to new nodes until something needs its results in memory.
// No open loop depends on another, so any two of them can merge.
type fuser struct {
	*graph
	open, closed []*step
}

// fuse splits a schedule into steps.
func (g *graph) fuse(order []*node) []*step {
	f := fuser{graph: g}
	for _, n := range order {
		switch n.kind {
		case call:
			f.closeAll()
			n.step = &step{nodes: []*node{n}}
			f.close(n.step)
		case secondaryOutput:
			n.step = n.in[0].step
			n.step.nodes = append(n.step.nodes, n)
		default:
			f.join(n)
		}
	}
	f.closeAll()
	return f.closed
}

// join puts n in a loop with its operands, and with other readers of them, where possible.
func (f *fuser) join(n *node) {
	for x := range n.reads() {
		if !x.dense() || x.kind == reduction {
			f.close(x.step)
		}
	}
	grid, _ := gridOf(n)
	n.step = &step{nodes: []*node{n}, grid: grid}
	follow := func(earlier *node) {
		if !f.merge(earlier, n) {
			f.close(earlier.step)
		}
	}
	for x := range n.reads() {
		follow(x.node)
		if x.dense() {
			f.merge(x.sibling, n)
			x.sibling = n
		}
	}
	if n.target != nil {
		for _, reader := range f.readers[n.target.buffer] {
			follow(reader)
		}
	}
	if n.extent() == 1 {
		if i := slices.IndexFunc(f.open, func(s *step) bool { return s.nodes[0].extent() == 1 }); i >= 0 {
			f.merge(f.open[i].nodes[0], n)
		}
	}
	f.open = append(f.open, n.step)
}

// merge joins the loop of an earlier node to that of n, if it is open and runs over the same indices.
func (f *fuser) merge(earlier, n *node) bool {
	if earlier == nil || earlier.step == nil || earlier.step.time > 0 || earlier.extent() != n.extent() {
		return false
	}
	s := earlier.step
	if s == n.step {
		return true
	}
	grid, ok := s.grid.refine(n.step.grid...)
	if !ok {
		return false
	}
	f.remove(s)
	small := n.step
	if len(small.nodes) > len(s.nodes) {
		s, small = small, s
	}
	s.grid, s.nodes = grid, append(s.nodes, small.nodes...)
	for _, m := range small.nodes {
		m.step = s
	}
	return true
}

func (f *fuser) remove(s *step) {
	f.open = slices.DeleteFunc(f.open, func(t *step) bool { return t == s })
}

func (f *fuser) close(s *step) {
	if s == nil || s.time > 0 {
		return
	}
	f.remove(s)
	slices.SortFunc(s.nodes, func(a, b *node) int { return cmp.Compare(a.order, b.order) })
	f.closed = append(f.closed, s)
	s.time = len(f.closed)
}

func (f *fuser) closeAll() {
	for len(f.open) > 0 {
		f.close(f.open[0])
	}
}
