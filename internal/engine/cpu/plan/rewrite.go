package plan

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// rewrite merges nodes into their only user, where a kernel can do the work of both.
func (g *graph) rewrite() {
	g.sort()
	for _, s := range g.stores {
		g.accumulate(s.value)
	}
	for _, rule := range []func(*node){
		recomputeDropoutMasks, placeResults, fuseNormGrad, g.mergeFactors, attachEpilogue, g.dropTape, g.contract, fuseNormAffine, sumProducts,
		g.lengthenRows,
	} {
		g.sort()
		for _, n := range g.nodes {
			rule(n)
		}
	}
}

// replaceWith makes n compute what m does.
func (n *node) replaceWith(m *node) {
	uses := n.uses
	*n = *m
	n.uses = uses
}

// accumulate turns an update such as w − η·(product + λw) into (w − η·λw) − η·product, where the product adds
// itself to the rest. The gradient is then never stored.
func (g *graph) accumulate(n *node) {
	product, path, found := ir.FindLinearPath[*node](g, n)
	if !found {
		return
	}
	accumulator, alpha := (*node)(nil), g.constant(1) // each node of the path is accumulator + alpha·product; nil is zero
	for _, edge := range path {
		m, i := edge.Node, edge.Operand
		other := m.in[1-i]
		switch {
		case m.fn == kernel.Mul:
			alpha = g.scaled(other.node, alpha)
		case m.fn == kernel.Sub && i == 1:
			alpha = g.negated(alpha)
		}
		switch rest := m.in; {
		case accumulator != nil:
			rest[i].node = accumulator
			accumulator = g.newElementwise(m.fn, m.size, rest[:2]...)
		case m.fn == kernel.Sub && i == 0:
			accumulator = g.negated(g.newElementwise(kernel.Copy, m.size, other))
		case m.fn != kernel.Mul:
			accumulator = g.newElementwise(kernel.Copy, m.size, other)
		}
	}
	if accumulator == nil {
		return
	}
	oldOperands := slices.Collect(n.reads())
	n.replaceWith(product)
	n.accumulator, n.alpha = accumulator, alpha
	for x := range n.reads() {
		g.use(x.node)
	}
	for _, x := range oldOperands {
		g.release(x.node)
	}
	if accumulator.uses == 1 {
		g.accumulate(accumulator)
	}
}

// OpOf implements [ir.ExpressionGraph]. A node that accumulate cannot rewrite, or has rewritten, is an opaque Load.
func (*graph) OpOf(n *node) ir.Op {
	switch {
	case n.kind == call && n.accumulator == nil:
		return n.Op
	case n.maps(kernel.Add), n.maps(kernel.Sub), n.maps(kernel.Mul):
		return ir.Op(slices.Index(functions[:], n.fn))
	}
	return ir.Load
}

// OperandOf implements [ir.ExpressionGraph].
func (*graph) OperandOf(n *node, i int) (x *node, isFusible, isScalar bool) {
	return n.in[i].node, n.in[i].isFusible(), n.in[i].size == 1
}

func (g *graph) scaled(factor, x *node) *node {
	return g.newElementwise(kernel.Mul, x.size, scalar(factor, x.size), operand{node: x})
}

func (g *graph) negated(x *node) *node { return g.scaled(g.constant(-1), x) }

// factored matches the product of a scalar and an array.
func (n *node) factored() (factor *node, x operand, ok bool) {
	if n.maps(kernel.Mul) && n.size > 1 {
		for i := range 2 {
			if n.in[i].size == 1 {
				return n.in[i].node, n.in[1-i], true
			}
		}
	}
	return nil, x, false
}

// recomputeDropoutMasks gives each user of a dropout mask its own copy, so that no mask is kept for the backward pass.
func recomputeDropoutMasks(n *node) {
	for i, x := range n.in {
		if n.kind == elementwise && x.node != nil && x.maps(kernel.DropoutMask) {
			n.in[i].node = &node{expression: x.expression}
		}
	}
}

// mergeFactors turns a·(b·x) into (a·b)·x.
func (g *graph) mergeFactors(n *node) {
	if a, inner, ok := n.factored(); ok && inner.isFusible() {
		if b, x, ok := inner.factored(); ok {
			n.in[0], n.in[1] = scalar(g.scaled(a, b), n.size), x
		}
	}
}

// attachEpilogue fuses a bias and a ReLU into a MatMul or Conv.
func attachEpilogue(n *node) {
	if !n.maps(kernel.Add) && !n.maps(kernel.ReLU) {
		return
	}
	for i, p := range n.in[:n.fn.Arity()] {
		if !p.isFusible() || !p.is(ir.MatMul) && !p.is(ir.Conv) || p.accumulator != nil || p.relu {
			continue
		}
		width := int(p.Shape.Dims[p.Shape.Rank-1])
		switch {
		case n.fn == kernel.ReLU:
			n.replaceWith(p.node)
			n.relu = true
			return
		case p.bias == nil && n.in[1-i].broadcastPattern == repeatRows(width, n.size):
			bias := n.in[1-i].node
			n.replaceWith(p.node)
			n.bias = bias
			return
		}
	}
}

// dropTape lets a recurrence write only its hidden states, where no gradient reads the rest of its tape.
func (g *graph) dropTape(n *node) {
	r := n.in[0]
	if !n.is(ir.Slice) || !r.isFusible() || !r.is(ir.LSTM) && !r.is(ir.GRU) || n.Axis != 2 || n.From != 0 || n.Shape.Dims[2] != r.Operands[1].Dims[1] {
		return
	}
	o, size := *r.Operation, n.size
	o.Shape = n.Shape
	n.replaceWith(r.node)
	n.Operation, n.size = g.operation(o), size
}

// contract turns a·b + c, c − a·b for a scalar a, and a + t·(b − a) into one operation.
func (g *graph) contract(n *node) {
	if !n.maps(kernel.Add) && !n.maps(kernel.Sub) {
		return
	}
	for i := 1; i >= 0; i-- {
		m, c := n.in[i], n.in[1-i]
		if !m.isFusible() || !m.maps(kernel.Mul) {
			continue
		}
		f := expression{kind: elementwise, size: n.size, fn: kernel.MulAdd, in: operands{m.in[0], m.in[1], c}}
		switch t, x, ok := m.factored(); {
		case n.fn == kernel.Sub && (i == 0 || !ok):
			continue
		case n.fn == kernel.Sub:
			f.in[0], f.in[1] = scalar(g.negated(t), n.size), x
		case ok && x.isFusible() && x.maps(kernel.Sub) && x.in[1] == c:
			f.fn, f.in = kernel.Lerp, operands{c, x.in[0], scalar(t, n.size)}
		}
		if f.feasible() {
			n.expression = f
			return
		}
	}
}

// sumProducts fuses a multiplication into the sum that reads it.
func sumProducts(n *node) {
	if m := n.in[0]; n.kind == reduction && n.fn == kernel.Add && m.isFusible() && m.maps(kernel.Mul) &&
		m.in[0].dense() && m.in[1].dense() {
		n.fn, n.in = kernel.Mul, m.in
	}
}

// lengthenRows broadcasts operands in two stages where that is faster. See [broadcastPattern.splitStages].
func (g *graph) lengthenRows(n *node) {
	for i, x := range n.in {
		if first, rest, ok := x.splitStages(); ok {
			n.in[i] = operand{g.newElementwise(kernel.Copy, x.size*first[0].outer, operand{x.node, first}), rest}
		}
	}
}
