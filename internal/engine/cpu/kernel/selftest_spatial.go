package kernel

func (s *selfTest) runSpatialKernels() {
	s.record(func(out []float32) {
		(&ChannelTile{A: s.x, B: s.y, C: out, RowA: s.rowOffsets, RowC: s.rowOffsets, ColA: s.colOffsets, RowB: s.colOffsets, N: selfTestColumns}).Run()
	})
	s.record(func(out []float32) {
		(&MaxPooling{X: s.x, Y: out, PixelX: s.rowOffsets, PixelY: s.rowOffsets, TapX: s.colOffsets, N: selfTestColumns}).Run()
	})
	for mode := range RescaleInputGrad + 1 {
		s.record(func(out []float32) {
			(&Rescaling{
				Mode: mode, X: s.x[:3*selfTestStride], G: s.y, Out: out, Products: out[selfTestStride:], Width: selfTestColumns,
				Main: Coefficients{s.y, s.positive, s.x}, Addend: Coefficients{s.x, s.y, s.positive}, Rectifier: Rectifier{true, 0.5, 2},
			}).Run()
		})
	}
	for _, isFilterGrad := range []bool{false, true} { // its layout depends on the set, so only 8 lanes are compared
		p := SpectralProduct{Blocks: []int32{0}, RowCount: 12, VectorCount: 1, BlockWidth: 8, IsFilterGrad: isFilterGrad}
		p.X, p.Y, p.F = make([]float32, 12*MaxLanes), make([]float32, 12*MaxLanes), make([]float32, 8*MaxLanes)
		for i := range 12 {
			copy(p.X[i*Lanes():], s.x[i*8:][:8])
			copy(p.Y[i*Lanes():], s.y[i*8:][:8])
			copy(p.F[i%8*Lanes():], s.positive[i*8:][:8])
		}
		p.Run()
		for i := range 12 {
			s.results = append(append(s.results, p.Y[i*Lanes():][:8]...), p.F[i%8*Lanes():][:8]...)
		}
	}
	points := make([]float32, 6*6*MaxLanes)
	(&Transform{
		Basis: Input3, Pixels: s.x, Points: points, Scratch: make([]float32, TransformScratch), Stride: MaxLanes, VectorStride: Lanes(), N: MaxLanes,
		PixelAt: []int32{0}, PointAt: []int32{0}, Rows: TileAxis{1, 6, selfTestStride}, Columns: TileAxis{0, 4, 3},
	}).Run()
	s.results = append(s.results, points...)
}
