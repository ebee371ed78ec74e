package main

// The registers of the spectral product. Y and F have a pointer for each of two vectors.
const (
	spX, spY, spF, spBlocks, spBlock reg = 1, 2, 4, 6, 7
	spRow, spTerm, spNextF, spT      reg = 8, 9, 10, 11
	spStartY, spStartF               reg = 12, 13 // of the current vectors
)

// spectralProduct computes two vectors of columns at a time, and then any that is left.
func (g *gen) spectralProduct() {
	g.end(spBlocks, g.arg("Blocks"), spT)
	g.Get(spStartY, g.arg("Y"))
	g.Get(spStartF, g.arg("F"))
	g.Get(spT, g.arg("VectorCount"))
	g.either(g.arg("IsFilterGrad"), func(isFilterGrad bool) {
		loop := g.here("vectors")
		g.Put(slot(1), spT) // the vectors that are left
		g.cases(spT, 1, 2, 1, func(vectors int) {
			if isFilterGrad {
				g.sumFilterGrad(vectors)
			} else {
				g.multiplySpectra(vectors)
			}
		})
		for range 2 {
			g.advance(spStartY, spStartY, "StrideY")
			g.advance(spStartF, spStartF, "StrideF")
		}
		g.Get(spT, slot(1))
		g.Inc(spT, -2)
		g.If(spT, gt, 0, loop)
	})
}

// advance points r a stride past from.
func (g *gen) advance(r, from reg, stride string) {
	g.Get(spT, g.arg(stride))
	g.Address(r, at(from).by(spT))
}

// pointAtVectors points r and r+1 at the current two blocks of a matrix.
func (g *gen) pointAtVectors(r, start reg, stride string) {
	g.Address(r, at(start))
	g.advance(r+1, start, stride)
}

// pointAtBlock points spX at the current block of X, plus the offset in spRow.
func (g *gen) pointAtBlock() {
	g.Get32(spT, at(spBlocks).by(spBlock))
	g.Add(spT, spRow)
	g.Get(spX, g.arg("X"))
	g.Address(spX, at(spX).by(spT))
}

// A spectralTile is sums in registers, for some rows and one or two vectors.
type spectralTile struct {
	*gen
	rows, vectors int
}

func (t spectralTile) sums(row int) []vec { return t.free()[2*row:][:t.vectors] }

// forEach visits each sum, with its address in a matrix whose vectors start at r and r+1.
func (t spectralTile) forEach(r reg, visit func(sum vec, a mem)) {
	for row := range t.rows {
		for i, v := range t.sums(row) {
			visit(v, at(r+reg(i)).plus(row*t.lanes))
		}
	}
}

// clearSums starts the sums, and prefetches their addresses.
func (t spectralTile) clearSums(r reg) {
	t.forEach(r, func(sum vec, a mem) {
		if t.constant(sum, 0); a.disp%(4*lineFloats) == 0 {
			t.Prefetch(a)
		}
	})
}

// addTerms adds count terms: elements of X times the rows at r and r+1. It advances those pointers and spX.
func (t spectralTile) addTerms(count int, r reg, rowStride, termStride int) {
	factors, temp := t.sums(t.rows), t.free()[2*t.rows+2]
	for k := range count {
		for i, v := range factors {
			t.Load(v, at(r+reg(i)).plus(k*t.lanes))
		}
		for row := range t.rows {
			t.MulAddSplat(t.sums(row), factors, at(spX).plus(row*rowStride+k*termStride), temp)
		}
	}
	t.Inc(spX, 4*count*termStride)
	t.skipRows(r, count)
}

func (t spectralTile) skipRows(r reg, count int) {
	for i := range reg(t.vectors) {
		t.Inc(r+i, 4*count*t.lanes)
	}
}

func (g *gen) multiplySpectra(vectors int) {
	t, unroll := spectralTile{g, 3 * g.lanes / 4, vectors}, g.lanes/2
	g.pointAtVectors(spY, spStartY, "StrideY")
	g.Address(spNextF, at(spStartF))
	for range vectors {
		g.advance(spNextF, spNextF, "StrideF")
	}
	g.Set(spRow, 0)
	g.Get(spT, g.arg("RowCount"))
	rows := g.here("rows")
	g.Put(slot(0), spT) // the rows that are left
	t.clearSums(spY)
	g.pointAtVectors(spF, spStartF, "StrideF")
	g.negate(spBlock, g.arg("Blocks").length(), spT)
	block := g.here("block")
	g.pointAtBlock()
	for next := t.rows * g.lanes; next < 2*t.rows*g.lanes; next += lineFloats {
		g.Prefetch(at(spX).plus(next))
	}
	g.negate(spTerm, g.arg("BlockWidth"), spT)
	terms := g.here("terms")
	for range max(unroll*g.lanes*vectors/lineFloats/4, 1) { // the next vectors' filters arrive during four groups of rows
		g.PrefetchL2(at(spNextF))
		g.Inc(spNextF, 4*lineFloats)
	}
	t.addTerms(unroll, spF, g.lanes, 1)
	g.Climb(spTerm, unroll, terms)
	g.Climb(spBlock, 1, block)
	t.forEach(spY, func(sum vec, a mem) { g.Store(a, sum) })
	t.skipRows(spY, t.rows)
	g.Inc(spRow, t.rows*g.lanes)
	g.Get(spT, slot(0))
	g.Inc(spT, -t.rows)
	g.If(spT, gt, 0, rows)
}

func (g *gen) sumFilterGrad(vectors int) {
	t, unroll := spectralTile{g, g.lanes / 2, vectors}, 3*g.lanes/4
	g.pointAtVectors(spF, spStartF, "StrideF")
	g.negate(spBlock, g.arg("Blocks").length(), spT)
	block := g.here("block")
	g.Set(spRow, 0)
	rows := g.here("rows")
	t.clearSums(spF)
	g.pointAtBlock()
	g.pointAtVectors(spY, spStartY, "StrideY")
	g.negate(spTerm, g.arg("RowCount"), spT)
	terms := g.here("terms")
	t.addTerms(unroll, spY, 1, g.lanes)
	g.Climb(spTerm, unroll, terms)
	old := t.sums(t.rows)[0]
	t.forEach(spF, func(sum vec, a mem) {
		g.Load(old, a)
		g.Do(add, sum, sum, old)
		g.Store(a, sum)
	})
	t.skipRows(spF, t.rows)
	g.Inc(spRow, t.rows)
	g.Get(spT, g.arg("BlockWidth"))
	g.IfReg(spRow, lt, spT, rows)
	g.Climb(spBlock, 1, block)
}
