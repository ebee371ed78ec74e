package plan

import (
	"cmp"
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// schedule orders the nodes, other than sources, so that live ranges are short and stores can happen in place.
//
// Calls keep the order of the program. Reductions and stored values are scheduled as early as possible, which frees
// their operands: a layer is updated right after the last read of its old weights. Elementwise operations are scheduled
// on demand.
func (g *graph) schedule() []*node {
	g.assignTargets()
	type goal struct {
		*node
		due int
	}
	var goals []goal
	for _, n := range g.nodes {
		n.setRank()
	}
	for _, n := range g.nodes {
		switch {
		case n.stored():
			due := n.rank
			for _, reader := range g.readers[n.target.buffer] {
				due = max(due, reader.rank)
			}
			goals = append(goals, goal{n, due})
		case n.target != nil || n.kind == source:
		case n.size == 1 && n.rank == 0: // so that all such scalars share one loop
			goals = append(goals, goal{n, -1})
		case n.kind == reduction:
			goals = append(goals, goal{n, n.rank - 1})
		case n.kind == call:
			goals = append(goals, goal{n, n.rank})
		}
	}
	slices.SortStableFunc(goals, func(a, b goal) int { return cmp.Compare(a.due, b.due) })

	g.epoch++
	for _, goal := range goals {
		g.demand(goal.node)
	}
	return g.order
}

// setRank sets the earliest time at which n is computable: after which call, and how many chained reductions later.
func (n *node) setRank() {
	const maxChainedReductions = 1 << 10
	if n.kind == call {
		n.rank = n.position * maxChainedReductions
	}
	for x := range n.reads() {
		n.rank = max(n.rank, x.rank)
	}
	if n.kind == reduction {
		n.rank++
	}
}

// assignTargets gives each store a node of its own, and lists the readers of each buffer.
func (g *graph) assignTargets() {
	for i := range g.stores {
		s := &g.stores[i]
		if s.value.kind == source || s.value.target != nil {
			s.value = copyOf(s.value)
		}
		s.value.target = s
	}
	g.sort()
	for i, s := range g.stores {
		for n := s.value.accumulator; n != nil && n.kind != source && n.uses == 1; n = n.accumulator {
			n.target = &g.stores[i]
		}
	}
	g.readers = make(map[int][]*node)
	for _, n := range g.nodes {
		for x := range n.reads() {
			if x.is(ir.Load) {
				g.readers[int(x.Index)] = append(g.readers[int(x.Index)], n)
			}
		}
	}
}

func copyOf(n *node) *node {
	return &node{expression: expression{kind: elementwise, fn: kernel.Copy, size: n.size, in: operands{{node: n}}}}
}

// demand schedules n after its operands and, unless they need n, after the readers of what it overwrites.
func (g *graph) demand(n *node) {
	if n.kind == source || n.order > 0 {
		return
	}
	if n.target != nil && n.epoch != g.epoch {
		n.epoch = g.epoch
		for _, reader := range g.readers[n.target.buffer] {
			if reader.target != n.target {
				g.demand(reader)
			}
		}
	}
	for x := range n.reads() {
		g.demand(x.node)
	}
	if n.order == 0 {
		g.order = append(g.order, n)
		n.order = len(g.order)
	}
}
