package cpu

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
)

// stride returns the distance between neighbors along an axis.
func stride(s ir.Shape, axis int32) int {
	n := 1
	for _, d := range s.Dims[axis+1 : s.Rank] {
		n *= int(d)
	}
	return n
}

// An axis of a transposition has a stride in the result and one in the operand.
type axis struct{ len, dst, src int }

// listTransposeAxes returns the fewest axes that describe a Transpose, which are at least two. The result is
// contiguous along the last, and the operand along one of the last two.
func listTransposeAxes(c *plan.Call) []axis {
	var axes []axis
	for i := range c.Shape.Rank {
		a := axis{dim(c.Shape, i), stride(c.Shape, i), stride(c.Operands[0], c.Perm[i])}
		switch last := len(axes) - 1; {
		case a.len == 1:
		case last >= 0 && axes[last].src == a.len*a.src:
			axes[last] = axis{axes[last].len * a.len, a.dst, a.src}
		default:
			axes = append(axes, a)
		}
	}
	if i := slices.IndexFunc(axes, func(a axis) bool { return a.src == 1 }); i < len(axes)-2 {
		axes[i], axes[len(axes)-2] = axes[len(axes)-2], axes[i]
	}
	return axes
}

func transpose(dst, src []float32, axes []axis) {
	switch a, b := axes[0], axes[1]; {
	case len(axes) > 2:
		for i := range a.len {
			transpose(dst[i*a.dst:], src[i*a.src:], axes[1:])
		}
	case b.src == 1:
		copyRows(dst, a.dst, src, a.src, a.len, b.len)
	default:
		kernel.Transpose(kernel.View{Data: dst, Stride: a.dst}, kernel.View{Data: src, Stride: b.src}, b.len, a.len)
	}
}

func copyRows(dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
	from := kernel.View{Data: src, Stride: srcStride}
	kernel.MapRows(kernel.Copy, rows, cols, kernel.View{Data: dst, Stride: dstStride}, from, from, from)
}

// bindPart binds a Slice, Pad or Concat. Each copies between matrices whose rows start at the axis.
func bindPart(c *plan.Call) instr {
	inner := stride(c.Shape, c.Axis)
	width, part, from := dim(c.Shape, c.Axis)*inner, dim(c.Operands[0], c.Axis)*inner, int(c.From)*inner
	rows := c.Out.Len / width
	return func(m *Executor) {
		switch out, a := m.at(c.Out), m.at(c.In[0]); c.Op {
		case ir.Slice:
			copyRows(out, width, a[from:], part, rows, width)
		case ir.Pad:
			clear(out)
			copyRows(out[from:], width, a, part, rows, part)
		default:
			copyRows(out, width, a, part, rows, part)
			copyRows(out[part:], width, m.at(c.In[1]), width-part, rows, width-part)
		}
	}
}

// row returns the table's row with the given index, or nil if it has none.
func row(table []float32, index float32, width int) []float32 {
	if index >= 0 && float64(index)*float64(width) < float64(len(table)) {
		return table[int(index)*width:][:width]
	}
	return nil
}

func gather(dst, table, indices []float32, width int) {
	for i, index := range indices {
		out := dst[i*width:][:width]
		clear(out[copy(out, row(table, index, width)):])
	}
}

func scatter(table []float32, alpha float32, rows, indices []float32, width int) {
	for i, index := range indices {
		if dst := row(table, index, width); dst != nil {
			kernel.AddScaled(dst, alpha, rows[i*width:][:width])
		}
	}
}
