// Package operator implements, on traced values, the operators that the ONNX and PyTorch importers share, and the
// split of an imported network into an encoder and a head.
//
// An axis may have a multiple of [graph.Batch] as its length, unless a function says otherwise.
package operator

import (
	"math"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// Unary holds the elementwise functions of one operand, by their names in ONNX.
var Unary = map[string]func(x graph.Value) graph.Value{
	"Abs": graph.Value.Abs, "Neg": graph.Value.Neg, "Sign": graph.Value.Sign, "Sqrt": graph.Value.Sqrt,
	"Exp": graph.Value.Exp, "Log": graph.Value.Log, "Sin": graph.Value.Sin, "Cos": graph.Value.Cos,
	"Relu": graph.Value.ReLU, "Tanh": graph.Value.Tanh, "Erf": graph.Value.Erf,
	"Sigmoid": graph.Value.Sigmoid, "Softplus": graph.Value.Softplus,
	"Floor": graph.Value.Floor, "Round": roundToEven, "Not": Not,
	"Ceil":       func(x graph.Value) graph.Value { return x.Neg().Floor().Neg() },
	"Reciprocal": func(x graph.Value) graph.Value { return x.Graph().Scalar(1).Div(x) },
	"Mish":       func(x graph.Value) graph.Value { return x.Mul(x.Softplus().Tanh()) },
	"HardSwish":  func(x graph.Value) graph.Value { return x.Mul(HardSigmoid(x, 1.0/6, 0.5)) },
	"IsNaN":      func(x graph.Value) graph.Value { return Not(x.Equal(x)) }, //nolint:gocritic // only NaN differs from itself
}

// Not returns 1 where x is 0, and 0 elsewhere.
func Not(x graph.Value) graph.Value { return x.Equal(x.Graph().Scalar(0)) }

// Truncate rounds toward zero.
func Truncate(x graph.Value) graph.Value { return x.Abs().Floor().Mul(x.Sign()) }

// roundToEven rounds by adding 2²³, past which float32 has no fraction.
func roundToEven(x graph.Value) graph.Value {
	magnitude, limit := x.Detach().Abs(), x.Graph().Scalar(1<<23)
	offset := limit.Mul(limit.Greater(magnitude))
	return magnitude.Add(offset).Sub(offset).Mul(x.Sign())
}

// Pow returns x to a constant power.
func Pow(x graph.Value, exponent float64) graph.Value {
	if math.Abs(exponent) != 0.5 {
		return x.Pow(exponent)
	}
	return x.Sqrt().Pow(2 * exponent)
}

// PowByValue returns x to a traced power. Where x is negative, the exponent must be an integer.
func PowByValue(x, exponent graph.Value) graph.Value {
	g, isZero := x.Graph(), Not(x)
	magnitude := x.Abs().Add(isZero).Log().Mul(exponent).Exp()
	parity := exponent.Sub(exponent.Scale(0.5).Floor().Scale(2)).Detach()
	signed := magnitude.Mul(graph.Where(x.Neg(), parity.Scale(-2).Shift(1), g.Scalar(1)))
	return graph.Where(isZero, Not(exponent).Add(x.Mask(exponent.Equal(g.Scalar(1)))), signed)
}

// ELU returns x where it is positive, and alpha·(eˣ − 1) elsewhere.
func ELU(x graph.Value, alpha float64) graph.Value {
	return graph.Where(x, x, x.Min(x.Graph().Scalar(0)).Exp().Shift(-1).Scale(alpha))
}

// HardSigmoid returns alpha·x + beta, limited to the interval from 0 to 1.
func HardSigmoid(x graph.Value, alpha, beta float64) graph.Value {
	return nn.HardTanh(x.Scale(alpha).Shift(beta), 0, 1)
}
