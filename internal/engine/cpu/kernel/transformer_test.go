package kernel_test

import (
	"math"
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
)

func TestColumnSoftmaxMatchesPortable(t *testing.T) {
	check(t, func(t testCase) {
		rows, cols := t.upTo(20), kernel.MaxLanes*t.upTo(3)
		stride := cols + t.IntN(3)
		x := kernel.View{Data: t.floats((rows-1)*stride + cols), Stride: stride}
		for i := range rows {
			x.Data[i*stride] = -inf
			x.Data[i*stride+t.IntN(cols)] = []float32{-inf, -inf, nan, 100, -math.MaxFloat32}[t.IntN(5)]
		}
		t.assertMatchesPortable(x.Data, 1e-6, func() { kernel.ColumnSoftmax(x, rows, cols) })
		gradient := kernel.View{Data: t.floats(len(x.Data)), Stride: stride}
		t.assertMatchesPortable(gradient.Data, 1e-6, func() { kernel.ColumnSoftmaxGrad(gradient, x.Data, rows, cols) })
	})
}

func TestNormMatchesPortable(t *testing.T) {
	check(t, func(t testCase) {
		rows, cols := t.upTo(10), t.upTo(70)
		norm := kernel.Norm{Weight: t.floats(cols), Bias: t.floats(cols), Eps: 0.1, IsCentered: t.coin()}
		x, out, normalized, inverses := t.floats(rows*cols), t.floats(rows*cols), t.floats(rows*cols), t.floats(rows)
		for _, result := range [][]float32{out, normalized, inverses} {
			t.assertMatchesPortable(result, 1e-5, func() { norm.Apply(out, normalized, inverses, x) })
		}
		addend := t.floats(rows * cols)[:t.IntN(2)*rows*cols]
		t.assertMatchesPortable(out, 1e-5, func() { norm.Grad(out, x, normalized, inverses, addend) })
	})
}

// The reference is package math in float64, with central differences for the slopes.
func TestActivationsAreAccurate(t *testing.T) {
	var x []float32
	for i := -3000; i <= 3000; i++ {
		x = append(x, float32(i)/137)
	}
	for ops, f := range map[[2]kernel.Op]func(float64) float64{
		{kernel.GELU, kernel.GELUGrad}: func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 },
		{kernel.SiLU, kernel.SiLUGrad}: func(x float64) float64 { return x / (1 + math.Exp(-x)) },
		{kernel.GELUTanh, kernel.GELUTanhGrad}: func(x float64) float64 {
			return x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
		},
	} {
		values, slopes := slices.Clone(x), slices.Clone(x)
		for i, x := range x {
			values[i], slopes[i] = float32(f(float64(x))), float32((f(float64(x)+1e-5)-f(float64(x)-1e-5))/2e-5)
		}
		kerneltest.ForEachSet(t, func(t *testing.T) {
			actual := make([]float32, len(x))
			kernel.Map(ops[0], actual, x, nil, nil)
			kerneltest.AssertClose(t, actual, values, 4e-7)
			kernel.Map(ops[1], actual, []float32{1}, x, nil)
			kerneltest.AssertClose(t, actual, slopes, 2e-6)
		})
	}
}
