package kernel

// A Basis is one of the matrices of Winograd's method for tiles of 4×4 results, with filters of 3×3 or of 5×5.
type Basis int

// The bases for a tile of the input, of the result, and for a filter: Bᵀ, A and G in the literature.
const (
	Input3 Basis = iota
	Result3
	Filter3
	Input5
	Result5
	Filter5
)

// Size returns the matrix's rows and columns: the sides of a tile of points and of a tile of pixels.
func (b Basis) Size() (points, side int) { return len(bases[b]), len(bases[b][0]) }

// TransformScratch is the length of [Transform.Scratch]: a tile of 8×8 vectors.
const TransformScratch = 64 * MaxLanes

// A TileAxis describes one axis of a tile of pixels: those from First to before End lie inside the image, Stride apart.
type TileAxis struct{ First, End, Stride int }

// A Transform maps tiles X of pixels to tiles M·X·Mᵀ of points, for N channels, or with Back tiles P of points to
// Mᵀ·P·M, under the epilogue. With IsLine a tile is a single row, and is multiplied from the right only.
//
// For tile i and channel j, the first pixel inside the image is Pixels[PixelAt[i]+j], and pixels outside are zero.
// With w = [Lanes], point p is Points[PointAt[i] + p·Stride + j/w·VectorStride + j%w], and is zero in the lanes past N.
// There is at least one tile, and Rows, which a line ignores, is not empty.
type Transform struct {
	Basis                   Basis
	Back, IsLine            bool
	Pixels, Points, Scratch []float32
	PixelAt, PointAt        []int32
	Rows, Columns           TileAxis
	Stride, VectorStride, N int
	Lookahead               int // the distance in Pixels at which to prefetch
	Epilogue

	code           int
	hasWholeRows   bool
	rowCount       int       // inside the image
	firstRow       []float32 // in Scratch
	lineStride     int       // between the points of a row, in Scratch or in Points
	pointRowStride int
}

// Run transforms the tiles.
func (t *Transform) Run() {
	const scratchRow = 8 * MaxLanes
	n, side := t.Basis.Size()
	t.PointAt, t.Scratch = t.PointAt[:len(t.PixelAt)], t.Scratch[:TransformScratch]
	if t.Bias != nil {
		_ = t.Bias[t.N-1]
	}
	if t.code = 2 * int(t.Basis); t.Back {
		t.code++
	}
	t.hasWholeRows = t.Columns.End-t.Columns.First == side
	if t.IsLine {
		t.rowCount, t.lineStride = 1, t.Stride
	} else {
		t.rowCount, t.firstRow = t.Rows.End-t.Rows.First, t.Scratch[t.Rows.First*scratchRow:]
		t.lineStride, t.pointRowStride = MaxLanes, n*t.Stride
		if !t.Back {
			clear(t.Scratch[:t.Rows.First*scratchRow])
			clear(t.Scratch[t.Rows.End*scratchRow : side*scratchRow])
		}
	}
	t.run()
}

func (t *Transform) portable() {
	n, _ := t.Basis.Size()
	pointCount, rows := n*n, t.Rows
	if t.IsLine {
		pointCount, rows = n, TileAxis{End: 1}
	}
	for i, pixel := range t.PixelAt {
		for j := range roundUpToVectors(t.N) {
			var tile [8][8]float32
			points := t.Points[int(t.PointAt[i])+j/Lanes()*t.VectorStride+j%Lanes():]
			if t.Back {
				for p := range pointCount {
					tile[p/n][p%n] = points[p*t.Stride]
				}
				tile = t.multiply(tile)
			}
			for u := rows.First; u < rows.End && j < t.N; u++ {
				for v := t.Columns.First; v < t.Columns.End; v++ {
					switch x := &t.Pixels[int(pixel)+j+(u-rows.First)*rows.Stride+(v-t.Columns.First)*t.Columns.Stride]; {
					case !t.Back:
						tile[u][v] = *x
					case t.Bias != nil:
						*x = t.apply(*x, tile[u][v]+t.Bias[j])
					default:
						*x = t.apply(*x, tile[u][v])
					}
				}
			}
			if !t.Back {
				tile = t.multiply(tile)
				for p := range pointCount {
					points[p*t.Stride] = tile[p/n][p%n]
				}
			}
		}
	}
}

// multiply applies M, or Mᵀ if t.Back is set, to each row of x and, unless t.IsLine, to each column.
func (t *Transform) multiply(x [8][8]float32) (y [8][8]float32) {
	if t.IsLine {
		y[0] = t.multiplyLine(x[0])
		return y
	}
	for range 2 { // each pass also transposes
		for u, row := range x {
			for v, value := range t.multiplyLine(row) {
				y[v][u] = value
			}
		}
		x = y
	}
	return y
}

func (t *Transform) multiplyLine(x [8]float32) (y [8]float32) {
	for a, row := range bases[t.Basis] {
		for b, weight := range row {
			switch {
			case weight == 0:
			case t.Back:
				y[b] += weight * x[a]
			default:
				y[a] += weight * x[b]
			}
		}
	}
	return y
}
