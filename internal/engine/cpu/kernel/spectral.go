package kernel

// A SpectralProduct is the matmul at one point of a Winograd convolution. Its matrices are stored in blocks of
// w = [Lanes] columns, each with its rows in order, so that the kernel reads and writes them sequentially.
//
// X has a block at each offset in Blocks, of which the first BlockWidth columns are used: w or w/2. Y and the filters F
// have VectorCount blocks. For row i below RowCount, vector v, lane l, and row n = b·BlockWidth + k of F:
//
//	Y[v·StrideY + i·w + l] = Σₙ X[Blocks[b] + i·w + k] · F[v·StrideF + n·w + l]
//
// With IsFilterGrad it instead adds Σᵢ X·Y to each element of F. RowCount is a positive multiple of [SpectralRows].
type SpectralProduct struct {
	X, Y, F               []float32
	Blocks                []int32
	RowCount, VectorCount int
	BlockWidth            int
	StrideY, StrideF      int
	IsFilterGrad          bool
}

// SpectralRows returns the number of rows that a [SpectralProduct] computes at once.
func SpectralRows() int { return 3 * Lanes() / 4 }

// Run computes the product. The offsets in Blocks are not checked.
func (p *SpectralProduct) Run() {
	_ = p.Y[(p.VectorCount-1)*p.StrideY:][p.RowCount*Lanes()-1]
	_ = p.F[(p.VectorCount-1)*p.StrideF:][len(p.Blocks)*p.BlockWidth*Lanes()-1]
	p.run()
}

func (p *SpectralProduct) portable() {
	w := Lanes()
	for v := range p.VectorCount {
		for i := range p.RowCount {
			y, filters := p.Y[v*p.StrideY+i*w:][:w], p.F[v*p.StrideF:]
			if !p.IsFilterGrad {
				clear(y)
			}
			for _, block := range p.Blocks {
				for _, x := range p.X[int(block)+i*w:][:p.BlockWidth] {
					sums, terms := y, filters[:w]
					if filters = filters[w:]; p.IsFilterGrad {
						sums, terms = terms, sums
					}
					for l, term := range terms {
						sums[l] += x * term
					}
				}
			}
		}
	}
}
