package kernel

// Transpose sets dst[j][i] to src[i][j] for the given rows and columns of src. The two may not overlap.
func Transpose(dst, src View, rows, cols int) {
	if rows <= 0 || cols <= 0 {
		return
	}
	src.check(rows, cols)
	var table [32]int32
	for i := range min(rows, len(table)) {
		table[i] = int32(i * src.Stride)
	}
	for i := 0; i < rows; i += len(table) {
		i := max(min(i, rows-Lanes()), 0)
		TransposeRows(View{Data: dst.Data[i:], Stride: dst.Stride}, src.Data[i*src.Stride:], table[:min(rows-i, len(table))], cols)
	}
}

// minBlockSide is the side of the smallest blocks that are transposed in registers. The largest have [Lanes].
const minBlockSide = 8

// TransposeRows sets dst[j][i] to src[rows[i]+j], for j below cols. There is at least one row and column.
func TransposeRows(dst View, src []float32, rows []int32, cols int) {
	dst.check(cols, len(rows))
	t := transposing{dst: dst.Data, src: src, rows: rows, stride: dst.Stride, cols: cols}
	side := Lanes()
	switch shorter := min(len(rows), cols); {
	case shorter < minBlockSide:
		t.portable()
		return
	case shorter < side:
		side = minBlockSide
	}
	for i := 0; i < len(rows); i += side {
		i := min(i, len(rows)-side)
		t.dst, t.rows = dst.Data[i:], rows[i:i+side]
		t.lastDst = t.dst[(cols-side)*t.stride:]
		t.run()
	}
}

type transposing struct {
	dst, lastDst, src []float32
	rows              []int32
	stride, cols      int
}

func (t *transposing) portable() {
	for i, row := range t.rows {
		for j, v := range t.src[row:][:t.cols] {
			t.dst[j*t.stride+i] = v
		}
	}
}

// Gather sets row i of dst to src[rows[i]:][:cols], followed by zeros up to a multiple of the vector length.
// There is at least one row.
func Gather(dst View, src []float32, rows []int32, cols int) {
	dst.check(len(rows), roundUpToVectors(cols))
	g := gathering{dst.Data, src, rows, dst.Stride, cols}
	g.run()
}

func roundUpToVectors(n int) int { return (n + Lanes() - 1) &^ (Lanes() - 1) }

type gathering struct {
	dst, src     []float32
	rows         []int32
	stride, cols int
}

func (g *gathering) portable() {
	for i, row := range g.rows {
		dst := g.dst[i*g.stride:][:roundUpToVectors(g.cols)]
		clear(dst[copy(dst, g.src[row:][:g.cols]):])
	}
}
