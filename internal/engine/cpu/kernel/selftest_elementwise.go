package kernel

import "slices"

func (s *selfTest) runElementwiseKernels() {
	const rows, cols, stride = selfTestRows, selfTestColumns, selfTestStride
	for op := range Lerp + 1 {
		a := s.x
		if op == Sqrt || op == Log {
			a = s.positive
		}
		s.record(func(out []float32) { Map(op, out[:cols], a, s.positive, s.y) })
	}
	s.record(func(out []float32) { Reduce(Add, rows, cols, View{Data: out}, s.view(s.x), s.view(s.y)) })
	s.record(func(out []float32) {
		Reduce(Add, rows, cols, View{Data: out, Stride: 1, Splat: true}, s.view(s.x), View{})
	})
	s.record(func(out []float32) { LogSoftmax(out[:rows*10], s.x, 10) })
	s.record(func(out []float32) {
		copy(out, s.x)
		ColumnSoftmax(s.view(out), rows, MaxLanes)
		ColumnSoftmaxGrad(s.view(out), s.positive, rows, MaxLanes)
	})
	norm := Norm{Weight: s.y[:cols], Bias: s.positive, Eps: 1e-5, IsCentered: true}
	s.record(func(out []float32) { norm.Apply(out, out, make([]float32, rows), s.x) })
	s.record(func(out []float32) { norm.Grad(out, s.x, s.y, s.positive[:rows], s.positive) })
	s.record(func(out []float32) { out[0], out[1] = float32(Sum(s.x)), float32(Dot(s.x, s.y)) })
	s.record(func(out []float32) {
		sums := make([]float64, cols)
		AddScaledWide(sums, 0.5, s.x)
		for i, sum := range sums {
			out[i] = float32(sum)
		}
	})
	s.record(func(out []float32) { CompareAndSwap(rows, cols, stride, out, slices.Clone(s.x)) })
}
