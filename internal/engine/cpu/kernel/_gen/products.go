package main

// groups loops over the rows in groups of at most the given size, with the first row in slot 0 and the size in n.
// The last two groups share their rows evenly, since a small group has too few sums to hide the adder's latency.
func (g *gen) groups(total mem, size int, n, temp reg, body func()) {
	g.Set(temp, 0)
	loop := g.here("group")
	g.Put(slot(0), temp)
	g.Get(n, total)
	g.Sub(n, temp)
	g.block(func(end label) {
		g.If(n, le, size, end)
		g.Inc(n, 1)
		g.Halve(n)
		g.If(n, le, size, end)
		g.Set(n, size)
	})
	body()
	g.Get(temp, slot(0))
	g.Add(temp, n)
	g.Get(n, total)
	g.IfReg(temp, lt, n, loop)
}

// rows points the n registers from first at data[table[i]], for the rows i of the current group.
func (g *gen) rows(first reg, n int, data, table mem, temp [2]reg) {
	g.Get(temp[0], table)
	g.Get(temp[1], slot(0))
	g.Address(temp[0], at(temp[0]).by(temp[1]))
	g.Get(temp[1], data)
	for r := range reg(n) {
		g.Get32(first+r, at(temp[0]).plus(int(r)))
		g.Address(first+r, at(temp[1]).by(first+r))
	}
}

// The registers of the tile. Row r has a pointer in tileA+r.
const (
	tileRows                                           = 6
	tileA, tileColA, tileRowB, tileB, tileK, tileN reg = 1, 7, 8, 9, 10, 11
	tileT, tileU                                   reg = 12, 13
)

// tileVectors is the widest span for which each row's sums and a row of B fit the registers.
func (g *gen) tileVectors() int { return len(g.free()) / (tileRows + 1) }

func (g *gen) tile() { g.tileOf(false) }

// tileOf takes a span of columns at a time, from slot 1, and runs down all the rows with it.
// With isPerChannel, A has a value for each column.
func (g *gen) tileOf(isPerChannel bool) {
	column, widest := slot(1), g.tileVectors()
	g.end(tileColA, g.arg("ColA"), tileT)
	g.end(tileRowB, g.arg("RowB"), tileT)
	g.Set(tileT, 0)
	panel := g.here("panel")
	g.Put(column, tileT)
	g.Get(tileB, g.arg("B"))
	g.Address(tileB, at(tileB).by(tileT))
	g.Get(tileU, g.arg("N"))
	g.Sub(tileU, tileT)
	g.block(func(done label) {
		g.block(func(narrow label) {
			g.If(tileU, lt, widest*g.lanes, narrow)
			g.tilePanel(span{g, widest, false}, column, isPerChannel)
			g.Get(tileT, column)
			g.Inc(tileT, widest*g.lanes)
			g.Get(tileU, g.arg("N"))
			g.IfReg(tileT, lt, tileU, panel)
			g.Jump(done)
		})
		g.cases(tileU, 1, widest, g.lanes, func(vectors int) {
			g.Inc(tileU, (1-vectors)*g.lanes)
			g.Part(tileU)
			g.tilePanel(span{g, vectors, true}, column, isPerChannel)
		})
	})
}

func (g *gen) tilePanel(s span, column mem, isPerChannel bool) {
	free := g.free()
	sums := func(r int) []vec { return free[r*g.tileVectors():][:s.vectors] }
	b, temp := sums(tileRows), free[len(free)-1]
	g.groups(g.arg("RowA").length(), tileRows, tileN, tileT, func() {
		for _, v := range sums(0) {
			g.constant(v, 0)
		}
		g.block(func(end label) {
			g.Get(tileT, g.arg("Epilogue+Epilogue_Bias"))
			g.If(tileT, eq, 0, end)
			g.Get(tileU, column)
			for i, v := range sums(0) {
				s.load(v, at(tileT).by(tileU), i)
			}
		})
		g.negate(tileK, g.arg("ColA").length(), tileT)
		g.cases(tileN, 1, tileRows, 1, func(rows int) {
			g.when(g.arg("Epilogue+Epilogue_Accumulate"), true, func() { // C arrives while the sums are made
				g.rows(tileA, rows, g.arg("C"), g.arg("RowC"), [2]reg{tileT, tileU})
				g.Get(tileT, column)
				for r := range reg(rows) {
					for j := 0; j < s.vectors*g.lanes; j += 16 {
						g.Prefetch(at(tileA + r).by(tileT).plus(j))
					}
				}
			})
			g.rows(tileA, rows, g.arg("A"), g.arg("RowA"), [2]reg{tileT, tileU})
			if isPerChannel {
				g.Get(tileT, column)
				for r := range reg(rows) {
					g.Address(tileA+r, at(tileA+r).by(tileT))
				}
			}
			for r := 1; r < rows; r++ {
				for i, v := range sums(r) {
					g.Move(v, sums(0)[i])
				}
			}
			loop := g.here("k")
			g.Get32(tileU, at(tileRowB).by(tileK))
			g.Get32(tileT, at(tileColA).by(tileK))
			for i, v := range b {
				s.load(v, at(tileB).by(tileU), i)
			}
			for r := range rows {
				a := at(tileA + reg(r)).by(tileT)
				if !isPerChannel {
					g.MulAddSplat(sums(r), b, a, temp)
					continue
				}
				for i, v := range sums(r) {
					s.mulAdd(v, b[i], a, i, temp)
				}
			}
			g.Climb(tileK, 1, loop)
		})

		g.when(g.arg("Epilogue+Epilogue_ReLU"), true, func() {
			g.constant(temp, 0)
			for r := range tileRows {
				for _, v := range sums(r) {
					g.Do(larger, v, temp, v)
				}
			}
		})
		alpha := b[0]
		const table, c = tileA, tileA + 1
		g.Splat(alpha, g.arg("Epilogue+Epilogue_Alpha"))
		g.Get(table, g.arg("RowC"))
		g.Get(tileT, slot(0))
		g.Address(table, at(table).by(tileT))
		g.Get(c, g.arg("C"))
		g.Get(tileT, column)
		g.Address(c, at(c).by(tileT))
		g.block(func(end label) {
			for r := range tileRows {
				g.Get32(tileT, at(table).plus(r))
				g.when(g.arg("Epilogue+Epilogue_Accumulate"), true, func() {
					for i, v := range sums(r) {
						s.load(temp, at(c).by(tileT), i)
						g.ScaleAdd(v, alpha, temp)
					}
				})
				for i, v := range sums(r) {
					s.store(at(c).by(tileT), i, v)
				}
				g.If(tileN, eq, r+1, end)
			}
		})
	})
}

// dots takes four rows of B, from slot 1, against three or five rows of A at a time.
// It starts at the end of B, which the preceding weight update left in cache, and ends where the next one starts.
// The last vector of a row, which may be a part, comes first and starts the sums.
func (g *gen) dots() {
	const a, b, k, n, t, u reg = 1, 6, 10, 11, 12, 13
	free := g.free()
	most := min(len(free)/5, int(b-a))
	sums, x := func(r int) [4]vec { return [4]vec(free[4*r:]) }, free[4*most:]
	column := slot(1)
	g.Get(t, g.arg("RowB").length())
	quad := g.here("quad")
	g.Inc(t, -4)
	g.Put(column, t)
	g.Put(slot(0), t)
	g.rows(b, 4, g.arg("B"), g.arg("RowB"), [2]reg{t, u})
	g.Get(t, g.arg("whole"))
	for j := range reg(4) {
		g.Address(b+j, at(b+j).by(t))
	}
	g.groups(g.arg("RowA").length(), most, n, t, func() {
		g.Get(t, g.arg("K"))
		g.Get(k, g.arg("whole"))
		g.Sub(t, k)
		g.Part(t)
		g.cases(n, 1, most, 1, func(rows int) {
			g.rows(a, rows, g.arg("A"), g.arg("RowA"), [2]reg{t, u})
			for r := range rows {
				g.Address(a+reg(r), at(a+reg(r)).by(k))
				g.LoadPart(x[r], at(a+reg(r)))
			}
			for j, last := range sums(rows - 1) {
				g.LoadPart(last, at(b+reg(j)))
				for r := range rows {
					g.Do(mul, sums(r)[j], last, x[r])
				}
			}
			g.block(func(end label) {
				g.If(k, eq, 0, end)
				g.negate(k, g.arg("whole"), t)
				loop := g.here("k")
				for r := range rows {
					g.Load(x[r], at(a+reg(r)).by(k))
				}
				for j := range 4 {
					g.Load(spare, at(b+reg(j)).by(k))
					for r := range rows {
						g.MulAdd(sums(r)[j], x[r], spare)
					}
				}
				g.Climb(k, g.lanes, loop)
			})
			g.rows(a, rows, g.arg("C"), g.arg("RowC"), [2]reg{t, u})
			g.Get(t, column)
			for r := range rows {
				g.StoreSums(at(a+reg(r)).by(t), sums(r))
			}
		})
	})
	g.Get(t, column)
	g.If(t, gt, 0, quad)
}

// sparse does one row of C after another, up to 12 or 16 vectors of it at a time.
func (g *gen) sparse() {
	const i, values, offsets, first, end, e, b, c, left, t reg = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
	free := g.free()
	widest := min(len(free)-3, 16)
	value, temp, alpha := free[widest], free[widest+1], free[widest+2]
	pass := func(s span) {
		sums := free[:s.vectors]
		for _, v := range sums {
			g.constant(v, 0)
		}
		for j := 0; j < s.vectors*g.lanes; j += 16 { // a mispredicted end of the list would hold up these loads
			g.Prefetch(at(c).plus(j))
		}
		g.block(func(empty label) {
			g.If(first, eq, 0, empty)
			g.Address(e, at(first))
			loop := g.here("entry")
			g.Get32(t, at(offsets).by(e))
			g.Splat(value, at(values).by(e))
			g.Address(t, at(b).by(t))
			for i, v := range sums {
				s.mulAdd(v, value, at(t), i, temp)
			}
			g.Climb(e, 1, loop)
		})
		g.when(g.arg("Accumulate"), true, func() {
			for i, v := range sums {
				s.load(temp, at(c), i)
				g.ScaleAdd(v, alpha, temp)
			}
		})
		for i, v := range sums {
			s.store(at(c), i, v)
		}
	}
	g.Splat(alpha, g.arg("Alpha"))
	g.Set(end, 0)
	g.each(i, g.arg("RowC").length(), t, func() {
		g.block(func(next label) {
			g.Address(first, at(end))
			g.Get(t, g.arg("A+List_Ends"))
			g.Get32(end, at(t).by(i))
			g.Sub(first, end) // counts up to 0
			g.when(g.arg("Accumulate"), true, func() { g.If(first, eq, 0, next) })
			g.Get(values, g.arg("A+List_Values"))
			g.Address(values, at(values).by(end))
			g.Get(offsets, g.arg("A+List_Offsets"))
			g.Address(offsets, at(offsets).by(end))
			g.Get(b, g.arg("B"))
			g.row(c, g.arg("C"), g.arg("RowC"), i, t)
			g.Get(left, g.arg("N"))
			g.block(func(rest label) {
				loop := g.here("wide")
				g.If(left, le, widest*g.lanes, rest)
				pass(span{g, widest, false})
				g.Inc(b, 4*widest*g.lanes)
				g.Inc(c, 4*widest*g.lanes)
				g.Inc(left, -widest*g.lanes)
				g.Jump(loop)
			})
			g.cases(left, 1, widest, g.lanes, func(vectors int) {
				g.Inc(left, (1-vectors)*g.lanes)
				g.Part(left)
				pass(span{g, vectors, true})
			})
		})
	})
}
