package kernel_test

import (
	"math"
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
)

func TestReductions(t *testing.T) {
	check(t, func(t testCase) {
		n := t.upTo(300)
		x, y, wide := t.floats(n), t.floats(n), slices.Repeat([]float64{1}, n)
		kernel.AddScaledWide(wide, 0.1, x)
		var sum, dot float64
		for i, v := range x {
			sum, dot = sum+float64(v), dot+float64(v)*float64(y[i])
			if expected := 1 + 0.1*float64(v); math.Abs(wide[i]-expected) > 1e-15 {
				t.Fatalf("AddScaledWide gives %v, expected %v", wide[i], expected)
			}
		}
		if math.Abs(kernel.Sum(x)-sum) > 1e-12 || math.Abs(kernel.Dot(x, y)-dot) > 1e-12 || kernel.ReduceMax(x) != slices.Max(x) {
			t.Fatalf("got %v, %v, %v", kernel.Sum(x), kernel.Dot(x, y), kernel.ReduceMax(x))
		}
		kernel.Fill(y, math.MaxFloat32)
		if !kernel.IsFinite(y) {
			t.Fatalf("large numbers count as infinite")
		}
		x[t.IntN(n)], y[t.IntN(n)] = nan, -inf
		if kernel.IsFinite(x) || kernel.IsFinite(y) || !math.IsNaN(float64(kernel.ReduceMax(x))) {
			t.Fatalf("a NaN or an infinity is lost")
		}
	})
}

func TestCompareAndSwap(t *testing.T) {
	check(t, func(t testCase) {
		rows, cols := t.upTo(4), t.upTo(100)
		stride := cols + t.IntN(3)
		low, high := t.floats((rows-1)*stride+cols), t.floats((rows-1)*stride+cols)
		expectedLow, expectedHigh := slices.Clone(low), slices.Clone(high)
		for i := range low {
			if i%stride < cols && low[i] > high[i] {
				expectedLow[i], expectedHigh[i] = high[i], low[i]
			}
		}
		if kernel.CompareAndSwap(rows, cols, stride, low, high); !slices.Equal(low, expectedLow) || !slices.Equal(high, expectedHigh) {
			t.Fatalf("got %v and %v, expected %v and %v", low, high, expectedLow, expectedHigh)
		}
	})
}

func TestReduce(t *testing.T) {
	check(t, func(t testCase) {
		for range 10 {
			rows, cols := t.upTo(300), t.upTo(t.upTo(80))
			if t.IntN(8) == 0 {
				rows, cols = t.upTo(3), t.upTo(5000)
			}
			view := func(splat bool) kernel.View {
				width := map[bool]int{false: cols, true: 1}[splat]
				stride := []int{0, width, width, width + 3}[t.IntN(4)]
				v := kernel.View{Data: t.floats((rows-1)*stride + width), Stride: stride, Splat: splat}
				for i := range v.Data {
					v.Data[i] = float32(t.IntN(9) - 4) // integers add exactly
				}
				return v
			}
			at := func(v kernel.View, i, j int) *float32 {
				if v.Splat {
					j = 0
				}
				return &v.Data[i*v.Stride+j]
			}
			op, dst, a, b := kernel.Add, view(t.coin()), view(t.IntN(6) == 0), kernel.View{}
			if t.coin() {
				b = view(t.IntN(6) == 0)
			} else if t.coin() {
				op = kernel.Max
			}
			expected := kernel.View{Data: slices.Clone(dst.Data), Stride: dst.Stride, Splat: dst.Splat}
			for e := range rows * cols {
				switch total, x := at(expected, e/cols, e%cols), *at(a, e/cols, e%cols); {
				case op == kernel.Max:
					*total = max(*total, x)
				case b.Data != nil:
					*total += x * *at(b, e/cols, e%cols)
				default:
					*total += x
				}
			}
			kernel.Reduce(op, rows, cols, dst, a, b)
			kerneltest.AssertClose(t, dst.Data, expected.Data, 0)
		}
	})
}

func TestSoftmax(t *testing.T) {
	check(t, func(t testCase) {
		rows, cols := t.upTo(100), 1+t.upTo([]int{40, 600}[t.IntN(2)])
		x, labels := t.floats(rows*cols), t.floats(rows)
		kernel.Map(kernel.MulAdd, x, x, []float32{5}, []float32{200})
		x[0] = -inf
		logs, loss, grad := make([]float32, len(x)), make([]float32, rows), make([]float32, len(x))
		for i := range rows {
			label, sum := t.IntN(cols+2)-1, 0.0
			for _, v := range x[i*cols:][:cols] {
				sum += math.Exp(float64(v))
			}
			labels[i], loss[i] = float32(label), nan
			for j := range cols {
				log := float64(x[i*cols+j]) - math.Log(sum)
				logs[i*cols+j], grad[i*cols+j] = float32(log), float32(math.Exp(log))
				if j == label {
					loss[i] = -float32(log)
					grad[i*cols+j]--
				} else if label < 0 || label == cols {
					grad[i*cols+j] = nan
				}
			}
		}
		actual := t.floats(len(x))
		kernel.LogSoftmax(actual, x, cols)
		kerneltest.AssertClose(t, actual, logs, 1e-6)
		kernel.CrossEntropy(actual[:rows], nil, x, labels, cols)
		kerneltest.AssertClose(t, actual[:rows], loss, 1e-6)
		kernel.CrossEntropy(nil, actual, x, labels, cols)
		kerneltest.AssertClose(t, actual, grad, 1e-6)
	})
}

func BenchmarkCrossEntropy(b *testing.B) {
	x, residual, labels, loss := make([]float32, 100), make([]float32, 100), make([]float32, 10), make([]float32, 10)
	for b.Loop() {
		kernel.CrossEntropy(loss, residual, x, labels, 10)
	}
}
