package nn

import "github.com/starling/starling/graph"

// PyTorch's defaults.
const (
	normEps      = 1e-5
	normMomentum = 0.1
)

// LayerNorm normalizes the last axis of x. Its tensors are weight and bias.
func LayerNorm(p Params, x graph.Value) graph.Value {
	weight, bias := scaleAndShift(p, x.Dim(-1))
	return x.LayerNorm(weight, bias, normEps)
}

// RMSNorm divides the last axis of x by its root mean square. Its tensor is weight.
func RMSNorm(p Params, x graph.Value) graph.Value {
	const eps = 0x1p-23 // PyTorch's default: the machine epsilon
	return x.RMSNorm(p.Tensor("weight", Init{Mean: 1}, x.Dim(-1)), eps)
}

// Standardize returns (x − mean)/√(variance + eps), with both taken along the given axes.
func Standardize(x graph.Value, eps float64, axes ...int) graph.Value {
	centered := x.Sub(x.MeanKeepDims(axes...))
	return centered.Mul(inverseStdDev(centered.Square().MeanKeepDims(axes...), eps))
}

func inverseStdDev(variance graph.Value, eps float64) graph.Value {
	return variance.Graph().Scalar(1).Div(variance.Shift(eps).Sqrt())
}

func scaleAndShift(p Params, n int) (weight, bias graph.Value) {
	return p.Tensor("weight", Init{Mean: 1}, n), p.Tensor("bias", Init{}, n)
}
