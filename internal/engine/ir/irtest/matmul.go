package irtest

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

func matMul(flip ir.Transposition, out, a, b tensor) {
	last := len(out.dims) - 1
	element := func(t tensor, flipped bool, at []int, i, j int) float64 {
		if flipped {
			i, j = j, i
		}
		return *t.at(append(slices.Clone(at[:last-1]), i, j)...)
	}
	depth := a.dims[last]
	if flip&ir.TransposeA != 0 {
		depth = a.dims[last-1]
	}
	for at := range out.indices() {
		for k := range depth {
			*out.at(at...) += element(a, flip&ir.TransposeA != 0, at, at[last-1], k) * element(b, flip&ir.TransposeB != 0, at, k, at[last])
		}
	}
}
