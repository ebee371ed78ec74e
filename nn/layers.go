package nn

import (
	"math"

	"github.com/starling/starling/graph"
)

// fanInInit returns PyTorch's default initializer for a layer with a fan-in of n.
func fanInInit(n int) Init { return Init{Bound: 1 / math.Sqrt(float64(n))} }

// Linear maps the last axis of x to the given width. Its tensors are weight and bias.
func Linear(p Params, x graph.Value, width int) graph.Value {
	return LinearNoBias(p, x, width).Add(p.Tensor("bias", fanInInit(x.Dim(-1)), width))
}

// LinearNoBias is [Linear] without the bias.
func LinearNoBias(p Params, x graph.Value, width int) graph.Value {
	return x.MatMul(p.Tensor("weight", fanInInit(x.Dim(-1)), width, x.Dim(-1)).Transpose())
}

// Embedding maps each token to a vector, and padding to zeros. Its tensor is weight.
func Embedding(p Params, tokens graph.Value, vocab, width int) graph.Value {
	return p.Tensor("weight", Init{StdDev: 1}, vocab, width).Gather(tokens)
}

// Dropout zeroes each element with the given probability in training, and scales the rest to keep the mean.
func Dropout(p Params, x graph.Value, rate float64) graph.Value {
	if !p.Training() {
		return x
	}
	return x.Dropout(rate)
}

// GELU returns x·Φ(x).
func GELU(x graph.Value) graph.Value { return x.GELU() }

// SiLU returns x·sigmoid(x).
func SiLU(x graph.Value) graph.Value { return x.SiLU() }

// LeakyReLU returns x where it is positive and slope·x elsewhere.
func LeakyReLU(x graph.Value, slope float64) graph.Value { return x.LeakyReLU(slope) }

// HardTanh limits x to the interval from low to high; from 0 to 6 it is ReLU6. Its gradient at either bound is 0.
func HardTanh(x graph.Value, low, high float64) graph.Value {
	if low == 0 && high == 6 {
		return x.ReLU6()
	}
	g := x.Graph()
	if low == 0 {
		return g.Scalar(high).Min(x.ReLU())
	}
	return g.Scalar(high).Min(g.Scalar(low).Max(x))
}

// Normalize scales each vector along the last axis to unit norm. It clamps the norm to at least eps.
func Normalize(x graph.Value, eps float64) graph.Value {
	return x.Div(x.Norm(-1).ClampMin(eps).Unsqueeze(-1))
}
