package main

import "slices"

// A basisGen emits the transforms by one matrix of toomCook, or by its transpose.
type basisGen struct {
	*gen
	matrix     [][]float64
	transposed bool
	hoisted    []float64 // the weights that stay in the vector registers from 16 on
}

// hoistWeights loads the matrix's weights into the registers that only some machines have.
func (g *basisGen) hoistWeights() {
	for _, w := range slices.Concat(g.matrix...) {
		if w != 0 && w != 1 && 16+len(g.hoisted) < g.Vectors() && !slices.Contains(g.hoisted, w) {
			g.constant(vec(16+len(g.hoisted)), w)
			g.hoisted = append(g.hoisted, w)
		}
	}
}

// loadWeight returns a register that holds w.
func (g *basisGen) loadWeight(w float64) vec {
	if i := slices.Index(g.hoisted, w); i >= 0 {
		return vec(16 + i)
	}
	g.constant(wTemp, w)
	return wTemp
}

// combine sets out to Σ weight(v)·v over the first n vector registers.
func (g *basisGen) combine(out vec, n int, weight func(i int) float64) {
	started := false
	for _, ones := range []bool{true, false} { // a weight of 1 starts the sum without a multiplication
		for i := range n {
			switch w := weight(i); {
			case w == 0 || (w == 1) != ones:
				continue
			case ones && !started:
				g.Move(out, vec(i))
			case ones:
				g.Do(add, out, out, vec(i))
			case !started:
				g.Do(mul, out, vec(i), g.loadWeight(w))
			default:
				g.MulAdd(out, vec(i), g.loadWeight(w))
			}
			started = true
		}
	}
}

// multiply loads a line, multiplies it by the matrix, and stores the result.
// The rows of ±p differ only in the sign of the odd columns, which halves the work.
func (g *basisGen) multiply(load, store func(v vec, index int)) {
	matrix := g.matrix
	const out, even, odd vec = 8, 9, 10
	n, side := len(matrix), len(matrix[0])
	paired := func(i int) bool { return i > 0 && i < n-1 }
	if g.transposed {
		for i := range vec(n) {
			if load(i, int(i)); paired(int(i)) && i%2 == 0 {
				g.Do(add, out, i-1, i)
				g.Do(sub, i, i-1, i)
				g.Move(i-1, out)
			}
		}
		for j := range side {
			g.combine(out, n, func(i int) float64 {
				if !paired(i) {
					return matrix[i][j]
				}
				return matrix[(i-1)|1][j] * float64((i+j)%2) // sums meet even columns, and differences odd ones
			})
			store(out, j)
		}
		return
	}
	for j := range vec(side) {
		load(j, int(j))
	}
	for i, row := range matrix {
		switch {
		case !paired(i):
			g.combine(out, side, func(j int) float64 { return row[j] })
		case i%2 == 1:
			g.combine(even, side, func(j int) float64 { return row[j] * float64(1-j%2) })
			g.combine(odd, side, func(j int) float64 { return row[j] * float64(j%2) })
			g.Do(add, out, even, odd)
		default:
			g.Do(sub, out, even, odd)
		}
		store(out, i)
	}
}

// The registers of the transform. The pointers wPixels and wPoints are at the current tile and column.
const (
	wI, wJ, wPixels, wPoints, wFrom, wTo, wCount  reg = 1, 2, 3, 4, 5, 6, 7
	wP, wQ, wPixelStride, wStride, wT, wLookahead reg = 8, 9, 10, 11, 12, 13

	wAlpha, wBias, wFloor, wTemp vec = 11, 12, 13, 14
)

// The strides of the scratch tile, in floats.
const scratchColumn, scratchRow = 16, 8 * 16

// transform does one vector of one tile at a time. The rows are multiplied between the pixels and a scratch tile in the
// L1 cache, and the columns between that and the points.
func (g *gen) transform() {
	matrices := bases()
	g.Splat(wAlpha, g.arg("Epilogue+Epilogue_Alpha"))
	g.Bits(wFloor, 0xff800000) // -Inf
	g.when(g.arg("Epilogue+Epilogue_ReLU"), true, func() { g.constant(wFloor, 0) })
	g.constant(wBias, 0)
	g.Get(wPixelStride, g.arg("Columns+TileAxis_Stride"))
	g.Get(wLookahead, g.arg("Lookahead"))
	g.Get(wT, g.arg("code"))
	g.cases(wT, 0, 2*len(matrices)-1, 1, func(code int) {
		b := &basisGen{gen: g, matrix: matrices[code/2], transposed: code%2 == 1}
		b.hoistWeights()
		g.each(wI, g.arg("PixelAt").length(), wT, func() {
			g.row(wPixels, g.arg("Pixels"), g.arg("PixelAt"), wI, wT)
			g.row(wPoints, g.arg("Points"), g.arg("PointAt"), wI, wT)
			g.Set(wJ, 0)
			column := g.here("column")
			g.Get(wT, g.arg("N"))
			g.Sub(wT, wJ)
			g.block(func(end label) {
				g.If(wT, le, g.lanes, end)
				g.Set(wT, g.lanes)
			})
			g.Part(wT)
			b.transformVector()
			g.Inc(wPixels, 4*g.lanes)
			g.Get(wT, g.arg("VectorStride"))
			g.Address(wPoints, at(wPoints).by(wT))
			g.Inc(wJ, g.lanes)
			g.Get(wT, g.arg("N"))
			g.IfReg(wJ, lt, wT, column)
		})
	})
}

func (g *basisGen) transformVector() {
	multiplyColumns := func() { g.when(g.arg("IsLine"), false, g.multiplyColumns) }
	if !g.transposed {
		g.multiplyRows()
		multiplyColumns()
		return
	}
	g.block(func(end label) {
		g.Get(wT, g.arg("Epilogue+Epilogue_Bias"))
		g.If(wT, eq, 0, end)
		g.LoadPart(wBias, at(wT).by(wJ))
	})
	multiplyColumns()
	g.multiplyRows()
}

// multiplyLine multiplies from near to far, or from far to near if the matrix is transposed. The far side is the points
// from wTo on, wStride apart.
func (g *basisGen) multiplyLine(near func(v vec, index int)) {
	g.Address(wQ, at(wTo))
	far := func(v vec, _ int) {
		if g.transposed {
			g.Load(v, at(wQ))
		} else {
			g.Store(at(wQ), v)
		}
		g.Address(wQ, at(wQ).by(wStride))
	}
	if g.transposed {
		g.multiply(far, near)
	} else {
		g.multiply(near, far)
	}
}

// multiplyColumns runs between the scratch tile and the points.
func (g *basisGen) multiplyColumns() {
	g.Get(wFrom, g.arg("Scratch"))
	g.Address(wTo, at(wPoints))
	g.Get(wStride, g.arg("pointRowStride"))
	g.Get(wT, g.arg("Stride"))
	g.Set(wCount, -len(g.matrix))
	loop := g.here("line")
	g.multiplyLine(func(v vec, row int) {
		if g.transposed {
			g.Store(at(wFrom).plus(row*scratchRow), v)
		} else {
			g.Load(v, at(wFrom).plus(row*scratchRow))
		}
	})
	g.Inc(wFrom, 4*scratchColumn)
	g.Address(wTo, at(wTo).by(wT))
	g.Climb(wCount, 1, loop)
}

// multiplyRows runs between the pixels and the scratch tile or, for a line, the points.
func (g *basisGen) multiplyRows() {
	g.Address(wFrom, at(wPixels))
	g.Get(wTo, g.arg("firstRow"))
	g.when(g.arg("IsLine"), true, func() { g.Address(wTo, at(wPoints)) })
	g.Get(wStride, g.arg("lineStride"))
	g.negate(wCount, g.arg("rowCount"), wT)
	g.either(g.arg("hasWholeRows"), func(isWhole bool) {
		loop := g.here("line")
		g.Address(wP, at(wFrom))
		g.multiplyLine(func(v vec, column int) {
			g.block(func(outside label) {
				if !isWhole {
					if !g.transposed {
						g.constant(v, 0)
					}
					g.Get(wT, g.arg("Columns+TileAxis_First"))
					g.If(wT, gt, column, outside)
					g.Get(wT, g.arg("Columns+TileAxis_End"))
					g.If(wT, le, column, outside)
				}
				g.movePixel(v)
			})
		})
		g.Get(wT, g.arg("Rows+TileAxis_Stride"))
		g.Address(wFrom, at(wFrom).by(wT))
		g.Inc(wTo, 4*scratchRow)
		g.Climb(wCount, 1, loop)
	})
}

// movePixel loads the pixel at wP, or stores it under the epilogue, and advances to the next.
func (g *basisGen) movePixel(v vec) {
	g.Prefetch(at(wP).by(wLookahead)) // pixels lie too far apart for the CPU to prefetch
	if g.transposed {
		g.Do(add, v, v, wBias)
		g.Do(larger, v, wFloor, v)
		g.when(g.arg("Epilogue+Epilogue_Accumulate"), true, func() {
			g.LoadPart(wTemp, at(wP))
			g.ScaleAdd(v, wAlpha, wTemp)
		})
		g.StorePart(at(wP), v)
	} else {
		g.LoadPart(v, at(wP))
	}
	g.Address(wP, at(wP).by(wPixelStride))
}
