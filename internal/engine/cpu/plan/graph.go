package plan

import (
	"iter"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// A graph is the planner's form of a program. Its values are flat arrays, so a reshape is a no-op.
type graph struct {
	nodes   []*node // the live ones, in dependency order, as of the last call of sort
	inputs  []*node // by index, live or not
	stores  []store
	readers map[int][]*node // of each buffer's old contents
	order   []*node         // the schedule

	known      ir.Interner[expression, *node]
	operations ir.Interner[Operation, *Operation]
	epoch      int
}

type store struct {
	buffer int
	value  *node
}

type kind int

const (
	source          kind = iota // is in memory when the step starts
	elementwise                 // a unary, binary or ternary function of each element
	reduction                   // a sum or a maximum along axes
	call                        // anything else
	secondaryOutput             // a further result of the call that is its operand
)

// An expression specifies how a value is computed. Equal expressions give equal values.
type expression struct {
	kind        kind
	size        int
	in          operands
	fn          kernel.Op        // of an elementwise operation or a reduction
	reduced     broadcastPattern // of a reduction: how the result would broadcast to its operand
	resultIndex int              // of a secondary output
	*Operation                   // of a source or a call
}

// An operand is a node, broadcast to the size of its user. Only an elementwise operation has operands that are not dense.
type operand struct {
	*node
	broadcastPattern
}

type operands [ir.MaxArity]operand

type node struct {
	expression
	position int // position in the program, from 1

	// The epilogue of a matmul-like primitive, as in a Call.
	bias, accumulator, alpha *node
	relu                     bool

	// Of a secondary output of attention.
	placements []placement
	isPadded   bool

	uses  int // by live nodes and stores
	epoch int // of the last traversal that reached the node

	// Set by schedule.
	target *store // in whose buffer the node should be computed, if in any
	rank   int
	order  int // position in the schedule, from 1

	// Set by fuse.
	step    *step
	sibling *node // the latest node to read this one densely in a loop

	// Set by assignBuffers.
	lastUse       *node
	ref           Ref
	isOverwritten bool // another node has taken over ref
}

// reads yields every operand, those of the epilogue too.
func (n *node) reads() iter.Seq[operand] {
	return func(yield func(operand) bool) {
		for i := range n.in {
			if n.in[i].node != nil && !yield(n.in[i]) {
				return
			}
		}
		for _, x := range [...]*node{n.bias, n.accumulator, n.alpha} {
			if x != nil && !yield(operand{node: x}) {
				return
			}
		}
	}
}

func (n *node) is(op ir.Op) bool       { return n.Operation != nil && n.Op == op }
func (n *node) maps(fn kernel.Op) bool { return n.kind == elementwise && n.fn == fn }
func (n *node) stored() bool           { return n.target != nil && n.target.value == n }

// extent returns the number of indices in the loop that computes n.
func (n *node) extent() int {
	if n.kind == reduction {
		return n.in[0].size
	}
	return n.size
}

// isFusible reports whether x can be fused into its user: it is dense, and has no other use.
func (x operand) isFusible() bool { return x.dense() && x.uses == 1 }

// intern returns the one node with the given expression.
func (g *graph) intern(f expression) *node {
	return g.known.Intern(f, func() *node { return &node{expression: f} })
}

func (g *graph) secondaryOutput(of *node, resultIndex, size int) *node {
	return g.intern(expression{kind: secondaryOutput, size: size, in: operands{{node: of}}, resultIndex: resultIndex})
}

func (g *graph) operation(o Operation) *Operation {
	return g.operations.Intern(o, func() *Operation { return new(o) })
}

// sort lists the live nodes and counts their uses.
func (g *graph) sort() {
	g.nodes = g.nodes[:0]
	g.epoch++
	for _, s := range g.stores {
		g.use(s.value)
	}
}

func (g *graph) use(n *node) {
	if n.epoch != g.epoch {
		n.epoch, n.uses = g.epoch, 0
		for x := range n.reads() {
			g.use(x.node)
		}
		g.nodes = append(g.nodes, n)
	}
	n.uses++
}

// release undoes one [graph.use].
func (g *graph) release(n *node) {
	if n.uses--; n.uses == 0 {
		n.epoch = 0
		for x := range n.reads() {
			g.release(x.node)
		}
	}
}
