// Package safetensors reads and writes model weights in the safetensors format, which PyTorch and JAX share.
//
// A file is the length of a JSON header, the header, and each tensor's little-endian values in row-major order.
package safetensors

import (
	"fmt"
	"math"
	"slices"
)

// A Tensor is a named array.
type Tensor struct {
	Name    string
	Shape   []int     // empty for a scalar
	Values  []float32 // row-major
	Integer bool      // stored with an integer dtype, like a batch-norm layer's counter
}

const (
	lengthSize  = 8
	maxHeader   = 100_000_000
	metadataKey = "__metadata__"
)

// An entry describes one tensor in the header.
type entry struct {
	name    string
	Type    string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"` // begin and end, from the start of the data
}

// hasElementCount reports whether an array of this shape has exactly n elements, without overflowing.
func hasElementCount(shape []int, n int) bool {
	if slices.ContainsFunc(shape, func(d int) bool { return d < 0 }) {
		return false
	}
	if slices.Contains(shape, 0) {
		return n == 0
	}
	for _, d := range shape {
		if n%d != 0 {
			return false
		}
		n /= d
	}
	return n == 1
}

func (t Tensor) checkValues() error {
	for i, v := range t.Values {
		if math.IsNaN(float64(v)) || t.Integer && math.IsInf(float64(v), 0) {
			return fmt.Errorf("tensor %q holds %v at index %d", t.Name, v, i)
		}
	}
	return nil
}
