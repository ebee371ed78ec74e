package cpu

import (
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/cpu/primitive"
	"github.com/starling/starling/internal/engine/ir"
)

// bindAttention binds an Attention or an AttentionGrad.
func bindAttention(c *plan.Call) instr {
	queries, values := c.Operands[ir.AttentionQueries], c.Operands[ir.AttentionValues]
	spec := primitive.AttentionSpec{
		AttentionAttr: c.Attention, QueryCount: dim(queries, -2), KeyCount: dim(values, -2), Depth: dim(queries, -1), ValueDepth: dim(values, -1),
	}
	shapeOf := func(operand int) ir.Shape { // whose leading axes enumerate the operand's matrices
		if operand == ir.AttentionKeys || operand == ir.AttentionValues {
			return values
		}
		return queries
	}
	for i, shape := range c.Operands {
		if shape.Rank > 0 {
			spec.In[i] = listHeads(shapeOf(i), c.Layouts[i])
		}
	}
	for i, result := range c.Results {
		if result.Len > 0 {
			spec.Out[i] = listHeads(shapeOf(i), result.Layout)
		}
	}
	p := primitive.NewAttention(spec)
	return func(m *Executor) {
		var args primitive.AttentionArgs
		if spec.RowSet != 0 {
			args.Bounds = m.packed.listBounds(int(spec.RowSet), spec.QueryCount)
		}
		for i, in := range c.In {
			args.In[i] = m.at(in)
		}
		for i := range c.Results {
			if args.Out[i] = m.at(c.Results[i].Ref); c.Results[i].NeedsClearing {
				clear(args.Out[i])
			}
		}
		m.runner.RunAttention(m.worker, p, &args)
	}
}

// listHeads locates a matrix for each index of the leading axes of shape.
func listHeads(shape ir.Shape, layout plan.Layout) primitive.Heads {
	offsets := []int{layout.Offset}
	for axis := range shape.Rank - 2 {
		outer := offsets
		offsets = make([]int, 0, len(outer)*dim(shape, axis))
		for _, offset := range outer {
			for i := range dim(shape, axis) {
				offsets = append(offsets, offset+i*layout.Strides[axis])
			}
		}
	}
	return primitive.Heads{Offsets: offsets, Stride: layout.Strides[shape.Rank-2]}
}
