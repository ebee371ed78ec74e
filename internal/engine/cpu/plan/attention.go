package plan

import "github.com/starling/starling/internal/engine/ir"

// A placement locates one result of an attention call in the memory of a secondary output.
type placement struct {
	resultIndex int
	shape       ir.Shape
	Layout
}

// attention returns a secondary output of the one call that computes o and, for a gradient, those of the other operands.
// The call reads its operands through any transposes and slices.
func (g *graph) attention(o Operation, in operands) *node {
	result := placement{int(o.Index), o.Shape, denseLayout(o.Shape)}
	o.Index, o.Shape = 0, ir.Shape{}
	for i, shape := range o.Operands[:o.Op.Arity()] {
		if o.Layouts[i] = denseLayout(shape); i != ir.AttentionQuerySeeds && i != ir.AttentionKeySeeds && shape.Rank > 0 {
			in[i].node, o.Layouts[i] = findViewedArray(in[i].node, shape)
		}
	}
	n := g.secondaryOutput(g.intern(expression{kind: call, in: in, Operation: g.operation(o)}), result.resultIndex, result.shape.Size(1))
	n.placements = []placement{result}
	return n
}

// findViewedArray follows transposes and slices from x, and returns the earliest array in which x has contiguous rows.
func findViewedArray(x *node, shape ir.Shape) (array *node, layout Layout) {
	array, layout = x, denseLayout(shape)
	for l := layout; x.is(ir.Transpose) || x.is(ir.Slice); {
		var ok bool
		if l, ok = l.compose(shape, x.Shape, x.layoutInOperand()); !ok {
			break
		}
		if x = x.in[0].node; l.hasContiguousRows(shape) {
			array, layout = x, l
		}
	}
	return array, layout
}

// placeResults lets an attention call write its results directly into their transpose, padding or concatenation.
func placeResults(n *node) {
	if !n.is(ir.Transpose) && !n.is(ir.Pad) && !n.is(ir.Concat) {
		return
	}
	first, isPadded := n.in[0], n.is(ir.Pad)
	var placements []placement
	for i, x := range n.in[:n.Op.Arity()] {
		if !x.isFusible() || x.placements == nil || x.in[0] != first.in[0] {
			return
		}
		isPadded = isPadded || x.isPadded
		for _, p := range x.placements {
			var ok bool
			if p.Layout, ok = p.compose(p.shape, n.Operands[i], n.layoutInResult(i)); !ok || !p.hasContiguousRows(p.shape) {
				return
			}
			placements = append(placements, p)
		}
	}
	n.expression = expression{kind: secondaryOutput, size: n.size, in: first.in}
	n.placements, n.isPadded = placements, isPadded
}

// concatenatePads returns the sum of a and b as a Concat, if they are pads of adjacent ranges of an axis, or else nil.
// The gradients of consecutive slices, such as the parts of a packed projection, have that form.
func (g *graph) concatenatePads(a, b operand) *node {
	if !a.dense() || !b.dense() || !a.is(ir.Pad) || !b.is(ir.Pad) || a.Shape != b.Shape || a.Axis != b.Axis {
		return nil
	}
	if a.From > b.From {
		a, b = b, a
	}
	if a.From+a.Operands[0].Dims[a.Axis] != b.From {
		return nil
	}
	concat := Operation{Op: ir.Concat, Attr: ir.Attr{Axis: a.Axis}, Shape: a.Operands[0], Operands: [ir.MaxArity]ir.Shape{a.Operands[0], b.Operands[0]}}
	concat.Shape.Dims[a.Axis] += b.Operands[0].Dims[a.Axis]
	pad := *a.Operation
	pad.Operands[0] = concat.Shape
	return g.add(pad, operands{{node: g.add(concat, operands{a.in[0], b.in[0]})}})
}
