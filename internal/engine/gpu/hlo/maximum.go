package hlo

import (
	"fmt"
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// XLA may recompute a value in each fusion that reads it, and contract a·b + c to one rounding in only some of them. So
// a value need not equal the maximum that was taken from it, and a gradient that relies on that would be dropped.

// compareEqual lowers Equal. It compares the operand of an elementwise Max or Min with the other operand, instead of with the result.
func (s *step) compareEqual(n *ir.Node) tensor {
	x, other := n.In[0], &s.nodes[n.In[1]]
	if direction, ok := map[ir.Op]string{ir.Max: "GE", ir.Min: "LE"}[other.Op]; ok && other.In[0] == x {
		return s.compare(direction, s.values[x], s.values[other.In[1]])
	}
	return s.compare("EQ", s.values[x], s.values[n.In[1]])
}

// findReducedOperands returns the operands of ReduceMax that an Equal reads too.
func findReducedOperands(p *ir.Program) map[ir.ID]bool {
	isCompared, operands := map[ir.ID]bool{}, map[ir.ID]bool{}
	for id := range p.Nodes {
		if n := &p.Nodes[id]; n.Op == ir.Equal {
			isCompared[n.In[0]], isCompared[n.In[1]] = true, true
		}
	}
	for id := range p.Nodes {
		if n := &p.Nodes[id]; n.Op == ir.ReduceMax && isCompared[n.In[0]] {
			operands[n.In[0]] = true
		}
	}
	return operands
}

// materialize returns x behind a barrier, so that it is computed once for all its users.
func (b *builder) materialize(x tensor) tensor { return b.view("optimization_barrier", "", x.dims, x) }

// findArgmax returns the least index at which x is largest along some axes, which it keeps with length 1. NaN counts as +∞.
// No index may exceed maxIndex.
func (b *builder) findArgmax(x, index, maxIndex tensor, axes ...int) tensor {
	x = b.where(b.compare("NE", x, x), b.float(math.Inf(1)), x)
	operands := []tensor{x, b.broadcast(index, x.dims...), b.float(math.Inf(-1)), maxIndex}
	kept, dropped := reduceDims(x.dims, axes)
	b.memory.read(x)
	results := []tensor{b.newTensor(f32, dropped, nil), b.newTensor(i32, dropped, b.memory.alloc(dropped))}
	args := []tensor{b.newTensor(f32, nil, nil), b.newTensor(i32, nil, nil), b.newTensor(f32, nil, nil), b.newTensor(i32, nil, nil)}
	value, position, otherValue, otherPosition := args[0], args[1], args[2], args[3]

	fmt.Fprintf(&b.text, "%s = \"stablehlo.reduce\"(%s) ({\n^bb0(%s):\n", join(results, tensor.ref), join(operands, tensor.ref), join(args, tensor.decl))
	isEarlierTie := b.apply("and", b.compare("EQ", value, otherValue), b.compare("LT", position, otherPosition))
	isBetter := b.apply("or", b.compare("GT", value, otherValue), isEarlierTie)
	b.yield("stablehlo", b.where(isBetter, value, otherValue), b.where(isBetter, position, otherPosition))
	fmt.Fprintf(&b.text, "}) {dimensions = %s} : (%s) -> (%s)\n", array(axes...), join(operands, tensor.typ), join(results, tensor.typ))
	return b.reshape(results[1], kept...)
}
