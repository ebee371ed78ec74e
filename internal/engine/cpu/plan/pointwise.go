package plan

import "github.com/starling/starling/internal/engine/ir"

// convertPointwiseConv turns a convolution with filters of one tap, or a gradient of one, into a MatMul of the pixels,
// into which more can be fused. It returns any other operation as it is.
func convertPointwiseConv(o Operation) Operation {
	x, y, flip := o.Operands[0], o.Shape, ir.TransposeB
	switch o.Op {
	case ir.Conv:
	case ir.ConvInputGrad:
		flip = 0
	case ir.ConvFilterGrad:
		y, flip = o.Operands[1], ir.TransposeA
	default:
		return o
	}
	w := o.Window
	for axis := range x.Rank - 2 {
		if w.Size[axis] != 1 || w.Stride[axis] != 1 || w.Pad[axis] != 0 || w.Groups != 1 || x.Dims[1+axis] != y.Dims[1+axis] {
			return o
		}
	}
	flatten := func(s ir.Shape) ir.Shape {
		width := int(s.Dims[s.Rank-1])
		return ir.ShapeOf(s.Size(1)/width, width)
	}
	product := Operation{Op: ir.MatMul, Attr: ir.Attr{Transposed: flip}, Shape: flatten(o.Shape)}
	product.Operands[0], product.Operands[1] = flatten(o.Operands[0]), flatten(o.Operands[1])
	return product
}
