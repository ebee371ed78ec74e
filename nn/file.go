package nn

import (
	"fmt"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// Values returns a row-major copy of the tensor, as PyTorch holds it.
func (t Tensor) Values() []float32 {
	values := make([]float32, len(t.Data))
	if len(t.Shape) == 4 {
		transposeEach(values, t.Data, t.Shape[2]*t.Shape[3], t.Shape[1])
	} else {
		copy(values, t.Data)
	}
	return values
}

// SetValues copies row-major values into the tensor. It panics if their number is wrong.
func (t Tensor) SetValues(values []float32) {
	switch {
	case len(values) != len(t.Data):
		panic(fmt.Errorf("tensor %s of shape %v cannot take %d values", t.Name, t.Shape, len(values)))
	case len(t.Shape) == 4:
		transposeEach(t.Data, values, t.Shape[1], t.Shape[2]*t.Shape[3])
	default:
		copy(t.Data, values)
	}
}

// transposeEach transposes a stack of matrices.
func transposeEach(dst, src []float32, rows, cols int) {
	for at := 0; at < len(src); at += rows * cols {
		kernel.Transpose(kernel.View{Data: dst[at:], Stride: rows}, kernel.View{Data: src[at:], Stride: cols}, rows, cols)
	}
}
