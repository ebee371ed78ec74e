package kernel

import "slices"

func (s *selfTest) runMatrixKernels() {
	const rows, cols, stride = selfTestRows, selfTestColumns, selfTestStride
	s.record(func(out []float32) { Transpose(View{Data: out, Stride: rows}, s.view(s.x), rows, cols) })
	s.record(func(out []float32) { Gather(s.view(out), s.x, s.rowOffsets, stride) })
	s.record(func(out []float32) {
		epilogue := Epilogue{Bias: s.positive, Accumulate: true, Alpha: 0.5, ReLU: true}
		(&Tile{A: s.x, B: s.y, C: out, RowA: s.rowOffsets, RowC: s.rowOffsets, ColA: s.colOffsets, RowB: s.rowOffsets, N: cols, Epilogue: epilogue}).Run()
	})
	s.record(func(out []float32) {
		epilogue := Epilogue{Bias: s.positive, Accumulate: true, Alpha: 0.5, ReLU: true}
		const terms = 5
		panels, width := make([]float32, terms*4*MaxLanes), TileWidth()
		for j := 0; j < cols; j += width {
			Gather(View{Data: panels[j*terms:], Stride: width}, s.y[j:], s.rowOffsets[:terms], min(width, cols-j))
		}
		(&GEMM{A: s.x, B: panels, C: out, M: rows, N: cols, K: terms, StrideA: stride, StrideC: stride, Epilogue: epilogue}).Run()
	})
	s.record(func(out []float32) {
		(&Dots{A: s.x, B: s.y, C: out, RowA: s.rowOffsets, RowC: s.rowOffsets, RowB: s.rowOffsets, K: cols}).Run()
	})
	for _, backward := range []bool{false, true} {
		s.record(func(out []float32) {
			(&LSTMCell{
				Product: s.view(s.x), Input: s.view(s.y), Tape: s.view(slices.Clone(s.x)), Previous: s.view(s.positive),
				Carry: s.view(out[4*9:]), Out: s.view(out), Passed: s.view(out), Rows: rows, H: 9, Backward: backward,
			}).Run()
		})
	}
	s.record(func(out []float32) {
		product := Sparse{B: s.y, C: out, RowC: s.rowOffsets, N: cols}
		product.A.Compress(s.x, s.rowOffsets, s.rowOffsets, false)
		product.Run()
	})
}
