package main

// The registers of the GEMM. Row r of A has a pointer in gemmA+r.
const (
	gemmA, gemmB, gemmTerm        reg = 1, 7, 8 // gemmTerm counts from −K up to 0
	gemmLine, gemmRowsLeft        reg = 9, 10   // the next cache line of C to prefetch, and the number of rows from there on
	gemmStride, gemmColumn, gemmT reg = 11, 12, 13
)

const (
	regionLinesPerIteration = 2
	gemmUnroll              = 4
	panelLookahead          = 256 // floats of B that are on their way from the L2 cache to the L1 cache
	lineFloats              = 16
)

// gemm runs each group of rows through all the panels, so that it reads A and writes C in order.
func (g *gen) gemm() {
	const count = gemmTerm // of rows or columns, outside a tile
	widest := g.tileVectors()
	g.groups(g.arg("M"), tileRows, count, gemmT, func() {
		g.Put(g.arg("rowCount"), count)
		g.Get(gemmB, g.arg("B"))
		g.Set(gemmColumn, 0)
		panel := g.here("panel")
		g.Get(count, g.arg("N"))
		g.Sub(count, gemmColumn)
		g.block(func(done label) {
			g.block(func(narrow label) {
				g.If(count, lt, widest*g.lanes, narrow)
				g.gemmTile(span{g, widest, false})
				g.Inc(gemmColumn, widest*g.lanes)
				g.Get(count, g.arg("N"))
				g.IfReg(gemmColumn, lt, count, panel)
				g.Jump(done)
			})
			g.cases(count, 1, widest, g.lanes, func(vectors int) {
				g.Inc(count, (1-vectors)*g.lanes)
				g.Part(count)
				g.gemmTile(span{g, vectors, true})
			})
		})
		g.Get(count, g.arg("rowCount"))
	})
}

// gemmFirstRow points r at the current group's first row of a matrix, and leaves its stride in gemmStride.
func (g *gen) gemmFirstRow(r reg, matrix string) {
	g.Get(gemmStride, g.arg("Stride"+matrix))
	g.Get(gemmT, slot(0))
	g.Multiply(gemmT, gemmStride)
	g.Get(r, g.arg(matrix))
	g.Address(r, at(r).by(gemmT))
}

// gemmTile computes a span of columns for the current group, and advances gemmB to the next panel.
func (g *gen) gemmTile(s span) {
	free := g.free()
	sums := func(r int) []vec { return free[r*g.tileVectors():][:s.vectors] }
	for _, v := range sums(0) {
		g.constant(v, 0)
	}
	g.block(func(end label) {
		g.Get(gemmT, g.arg("Epilogue+Epilogue_Bias"))
		g.If(gemmT, eq, 0, end)
		for i, v := range sums(0) {
			s.load(v, at(gemmT).by(gemmColumn), i)
		}
	})
	g.gemmFirstRow(gemmA, "A")
	g.negate(gemmTerm, g.arg("K"), gemmT)
	g.Address(gemmA, at(gemmA).by(gemmT))
	for r := range reg(tileRows - 1) {
		g.Address(gemmA+r+1, at(gemmA+r).by(gemmStride))
		for i, v := range sums(int(r) + 1) {
			g.Move(v, sums(0)[i])
		}
	}
	g.gemmFirstRow(gemmLine, "C")
	g.Address(gemmLine, at(gemmLine).by(gemmColumn))
	g.Put(slot(1), gemmLine)
	g.Get(gemmRowsLeft, g.arg("rowCount"))
	g.cases(gemmRowsLeft, 1, tileRows, 1, func(rows int) { g.gemmTerms(s, rows, sums) })
	g.gemmStore(s, sums)
}

// gemmTerms adds all the terms to the sums of the given number of rows.
func (g *gen) gemmTerms(s span, rows int, sums func(row int) []vec) {
	free, width := g.free(), g.tileVectors()*g.lanes
	b, temp := sums(tileRows), free[len(free)-1]
	// loop runs while enough terms remain, or until start jumps to its end.
	loop := func(terms int, start func(end label)) {
		g.block(func(end label) {
			g.If(gemmTerm, gt, -terms, end)
			top := g.here("terms")
			start(end)
			for k := range terms {
				for i, v := range b {
					g.Load(v, at(gemmB).plus(k*width+i*g.lanes))
					if i*g.lanes%lineFloats == 0 {
						g.Prefetch(at(gemmB).plus(k*width + i*g.lanes + panelLookahead))
					}
				}
				for r := range rows {
					g.MulAddSplat(sums(r), b, at(gemmA+reg(r)).by(gemmTerm).plus(k), temp)
				}
			}
			g.Inc(gemmB, 4*terms*width)
			g.Inc(gemmTerm, terms)
			g.If(gemmTerm, le, -terms, top)
		})
	}
	if rows > tileRows/2 { // smaller groups occur only in matrices of as few rows
		g.Set(gemmT, 0)
		loop(gemmUnroll, func(end label) {
			g.If(gemmRowsLeft, eq, 0, end)
			g.prefetchLine(func(l label) { g.If(gemmT, lt, s.vectors*g.lanes, l) })
		})
		g.withRegion(func(prefetch func()) { loop(gemmUnroll, func(label) { prefetch() }) })
	}
	loop(1, func(label) {})
}

// prefetchLine prefetches the cache line at column gemmT of the row at gemmLine, and moves on to the next line.
// Prefetching many lines at once would take the fill buffers that B needs.
func (g *gen) prefetchLine(ifRowContinues func(l label)) {
	g.block(func(end label) {
		g.PrefetchL2(at(gemmLine).by(gemmT))
		g.Inc(gemmT, lineFloats)
		ifRowContinues(end)
		g.Set(gemmT, 0)
		g.Address(gemmLine, at(gemmLine).by(gemmStride))
		g.Inc(gemmRowsLeft, -1)
	})
}

// withRegion loads the position in the region Ahead for body's prefetches, and stores it afterward.
func (g *gen) withRegion(body func(prefetch func())) {
	field := func(name string) mem { return g.arg("Ahead+Region_" + name) }
	const columns = gemmColumn
	g.Put(g.arg("column"), gemmColumn)
	g.Get(gemmLine, field("Data"))
	g.Get(gemmT, field("Offset"))
	g.Address(gemmLine, at(gemmLine).by(gemmT))
	g.Get(gemmT, field("column"))
	g.Get(gemmStride, field("Stride"))
	g.Get(gemmRowsLeft, field("Rows"))
	g.Get(columns, field("Columns"))
	body(func() {
		g.block(func(end label) {
			for range regionLinesPerIteration {
				g.If(gemmRowsLeft, eq, 0, end)
				g.prefetchLine(func(l label) { g.IfReg(gemmT, lt, columns, l) })
			}
		})
	})
	g.Put(field("column"), gemmT)
	g.Put(field("Rows"), gemmRowsLeft)
	g.Get(gemmT, field("Data"))
	g.Sub(gemmLine, gemmT)
	g.Halve(gemmLine) // from bytes to floats
	g.Halve(gemmLine)
	g.Put(field("Offset"), gemmLine)
	g.Get(gemmColumn, g.arg("column"))
}

// gemmStore applies the epilogue, and writes the tile to the address in slot 1.
func (g *gen) gemmStore(s span, sums func(row int) []vec) {
	free := g.free()[tileRows*g.tileVectors():]
	alpha, zero, temp := free[0], free[1], free[2]
	g.Splat(alpha, g.arg("Epilogue+Epilogue_Alpha"))
	g.constant(zero, 0)
	g.Get(gemmLine, slot(1))
	g.Get(gemmStride, g.arg("StrideC"))
	g.Get(gemmRowsLeft, g.arg("rowCount"))
	g.block(func(end label) {
		for r := range tileRows {
			g.when(g.arg("Epilogue+Epilogue_Accumulate"), true, func() {
				for i, v := range sums(r) {
					s.load(temp, at(gemmLine), i)
					g.ScaleAdd(v, alpha, temp)
				}
			})
			g.when(g.arg("Epilogue+Epilogue_ReLU"), true, func() {
				for _, v := range sums(r) {
					g.Do(larger, v, zero, v)
				}
			})
			for i, v := range sums(r) {
				s.store(at(gemmLine), i, v)
			}
			g.If(gemmRowsLeft, eq, r+1, end)
			g.Address(gemmLine, at(gemmLine).by(gemmStride))
		}
	})
}
