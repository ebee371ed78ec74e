package cpu

import (
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
)

// bindIndexing returns the instruction of a gather, a scatter or a running sum. Each tensor is viewed as [outer, axis, inner].
func bindIndexing(c *plan.Call) instr {
	inner := 1
	for axis := c.Axis + 1; axis < c.Shape.Rank; axis++ {
		inner *= dim(c.Shape, axis)
	}
	inLength, outLength := dim(c.Operands[0], c.Axis), dim(c.Shape, c.Axis)
	return func(m *Executor) {
		out, in := m.at(c.Out), m.at(c.In[0])
		for outer := range len(out) / (outLength * inner) {
			dst, src := out[outer*outLength*inner:][:outLength*inner], in[outer*inLength*inner:][:inLength*inner]
			switch c.Op {
			case ir.GatherElements:
				gatherElements(dst, src, m.at(c.In[1])[outer*len(dst):][:len(dst)], inner)
			case ir.ScatterElements:
				scatterElements(dst, src, m.at(c.In[1])[outer*len(src):][:len(src)], inner)
			case ir.PrefixSum:
				for i := copy(dst[:inner], src); i < len(dst); i++ {
					dst[i] = dst[i-inner] + src[i]
				}
			default:
				last := len(dst) - inner
				copy(dst[last:], src[last:])
				for i := last - 1; i >= 0; i-- {
					dst[i] = dst[i+inner] + src[i]
				}
			}
		}
	}
}

func gatherElements(dst, src, indices []float32, inner int) {
	for start := 0; start < len(dst); start += inner {
		for j, index := range indices[start:][:inner] {
			dst[start+j] = 0
			if source := row(src, index, inner); source != nil {
				dst[start+j] = source[j]
			}
		}
	}
}

func scatterElements(dst, src, indices []float32, inner int) {
	clear(dst)
	for start := 0; start < len(src); start += inner {
		for j, index := range indices[start:][:inner] {
			if target := row(dst, index, inner); target != nil {
				target[j] += src[start+j]
			}
		}
	}
}
