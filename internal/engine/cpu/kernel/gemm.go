package kernel

// A GEMM multiplies a row-major matrix A by a matrix B that is packed in panels of w = [TileWidth] columns:
//
//	s = Bias[j] + Σₖ A[i·StrideA + k] · B[(j/w·K + k)·w + j%w]   for i below M, j below N and k below K
//
// It sets C[i·StrideC + j] to s, or adds Alpha·s to it, and applies ReLU last. Each sum runs through k in order.
// The last panel has its full width, and what it holds past column N has no effect. No dimension is 0.
type GEMM struct {
	A, B, C          []float32
	M, N, K          int
	StrideA, StrideC int
	Epilogue

	// Ahead is prefetched into the L2 cache, a line for every few terms. What remains is left for the next run.
	Ahead Region

	rowCount, column int //nolint:unused // the assembly's current tile
}

// A Region is Rows rows of Columns floats, of which the first starts at Data[Offset]. It may extend past Data.
type Region struct {
	Data                          []float32
	Offset, Stride, Rows, Columns int

	column int //nolint:unused // the assembly's next column of the first row
}

// TileRows is the number of rows that a [Tile] or a [GEMM] computes at once.
const TileRows = 6

// Run computes the product.
func (g *GEMM) Run() {
	_ = g.A[(g.M-1)*g.StrideA:][g.K-1]
	_ = g.B[((g.N+TileWidth()-1)&-TileWidth())*g.K-1]
	_ = g.C[(g.M-1)*g.StrideC:][g.N-1]
	if g.Bias != nil {
		_ = g.Bias[g.N-1]
	}
	g.run()
}

func (g *GEMM) portable() {
	width := TileWidth()
	for i := range g.M {
		a, c := g.A[i*g.StrideA:][:g.K], g.C[i*g.StrideC:][:g.N]
		for j := 0; j < g.N; j += 4 {
			var sums [4]float32
			if g.Bias != nil {
				copy(sums[:], g.Bias[j:g.N])
			}
			s0, s1, s2, s3 := sums[0], sums[1], sums[2], sums[3]
			b := g.B[j/width*width*g.K+j%width:]
			for k, x := range a {
				y := (*[4]float32)(b[k*width:])
				s0, s1, s2, s3 = s0+x*y[0], s1+x*y[1], s2+x*y[2], s3+x*y[3]
			}
			sums = [4]float32{s0, s1, s2, s3}
			for l, s := range sums[:min(4, g.N-j)] {
				s = where(g.Accumulate, c[j+l]+g.Alpha*s, s)
				c[j+l] = where(g.ReLU && s < 0, 0, s)
			}
		}
	}
}
