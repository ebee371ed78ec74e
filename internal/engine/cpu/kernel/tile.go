package kernel

// An Epilogue specifies how a sum s is written to the element c of a result. The zero value sets c to s.
type Epilogue struct {
	Bias       []float32 // if not nil, the initial value of each column's sum
	Accumulate bool      // c + Alpha·s instead of s
	Alpha      float32
	ReLU       bool // applied to s
}

func (e *Epilogue) apply(c, s float32) float32 {
	s = where(e.ReLU && s < 0, 0, s)
	return where(e.Accumulate, c+e.Alpha*s, s)
}

// A Tile is a matmul whose rows and terms are addressed through offset tables, so it also computes convolutions:
//
//	C[RowC[i]+j] = Σₖ A[RowA[i]+ColA[k]] · B[RowB[k]+j]   for j below N
//
// Each sum runs through k in order. When accumulating, rows of C may overlap. No table is empty.
type Tile struct {
	A, B, C                []float32
	RowA, RowC, ColA, RowB []int32
	N                      int
	Epilogue
}

// TileWidth returns the number of columns that a [Tile] computes at once: two vectors, or four with AVX-512's registers.
func TileWidth() int {
	if active == avx512 {
		return 4 * Lanes()
	}
	return 2 * Lanes()
}

// Run computes the product.
func (t *Tile) Run() {
	t.RowC, t.RowB = t.RowC[:len(t.RowA)], t.RowB[:len(t.ColA)]
	if t.Bias != nil {
		_ = t.Bias[t.N-1]
	}
	t.run()
}

func (t *Tile) portable() {
	for i, row := range t.RowA {
		c := t.C[t.RowC[i]:][:t.N]
		for j := 0; j < t.N; j += 4 {
			var sums [4]float32
			n := min(4, t.N-j)
			if t.Bias != nil {
				copy(sums[:n], t.Bias[j:])
			}
			t.addTerms(sums[:n], row, t.B[j:])
			for l, s := range sums[:n] {
				c[j+l] = t.apply(c[j+l], s)
			}
		}
	}
}

// addTerms adds a row's terms to up to four sums, which it keeps in registers if there are four.
func (t *Tile) addTerms(sums []float32, row int32, b []float32) {
	a, rowB := t.A, t.RowB[:len(t.ColA)]
	if len(sums) < 4 {
		for k, col := range t.ColA {
			for l := range sums {
				sums[l] += a[row+col] * b[int(rowB[k])+l]
			}
		}
		return
	}
	s0, s1, s2, s3 := sums[0], sums[1], sums[2], sums[3]
	for k, col := range t.ColA {
		x, y := a[row+col], (*[4]float32)(b[rowB[k]:])
		s0, s1, s2, s3 = s0+x*y[0], s1+x*y[1], s2+x*y[2], s3+x*y[3]
	}
	sums[0], sums[1], sums[2], sums[3] = s0, s1, s2, s3
}

// Dots is the product of A with the transpose of B, for a B too large and too briefly used to be packed:
//
//	C[RowC[i]+j] = Σₖ A[RowA[i]+k] · B[RowB[j]+k]   for k below K
//
// Each vector lane has its own sum. The length of RowB is a multiple of 4, and nothing is empty.
type Dots struct {
	A, B, C          []float32
	RowA, RowC, RowB []int32
	K                int

	whole int // terms before the last vector
}

// Run computes the product.
func (d *Dots) Run() {
	d.RowC = d.RowC[:len(d.RowA)]
	d.whole = roundUpToVectors(d.K) - Lanes()
	d.run()
}

func (d *Dots) portable() {
	for j := 0; j < len(d.RowB); j += 4 {
		b0, b1, b2, b3 := d.B[d.RowB[j]:][:d.K], d.B[d.RowB[j+1]:][:d.K], d.B[d.RowB[j+2]:][:d.K], d.B[d.RowB[j+3]:][:d.K]
		for i, row := range d.RowA {
			var s0, s1, s2, s3 float32
			for k, x := range d.A[row:][:d.K] {
				s0, s1, s2, s3 = s0+x*b0[k], s1+x*b1[k], s2+x*b2[k], s3+x*b3[k]
			}
			*(*[4]float32)(d.C[int(d.RowC[i])+j:]) = [4]float32{s0, s1, s2, s3}
		}
	}
}
