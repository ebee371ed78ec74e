package main

// folding adds a, or a·b, down its columns or along its rows, in up to four vectors of sums.
func (g *gen) folding() {
	const dst, a, b, strideA, strideB, i, j, left, t reg = 1, 2, 3, 4, 5, 6, 7, 8, 9
	const x, y vec = 4, 5
	start := func() {
		g.Get(a, g.arg("a"))
		g.Get(b, g.arg("b"))
		g.negate(i, g.arg("rows"), t)
	}
	next := func(row label) {
		g.Address(a, at(a).by(strideA))
		g.Address(b, at(b).by(strideB))
		g.Climb(i, 1, row)
	}
	zero := func(vectors int) {
		for v := range vec(vectors) {
			g.constant(v, 0)
		}
	}
	g.Get(dst, g.arg("dst"))
	g.Get(strideA, g.arg("strideA"))
	g.Get(strideB, g.arg("strideB"))
	g.either(g.arg("product"), func(product bool) {
		terms := func(s span) {
			for v := range s.vectors {
				s.load(x, at(a).by(j), v)
				if product {
					s.mulAdd(vec(v), x, at(b).by(j), v, y)
				} else {
					g.Do(add, vec(v), vec(v), x)
				}
			}
		}
		g.either(g.arg("along"), func(along bool) {
			if along {
				start()
				row := g.here("row")
				zero(4)
				g.across(j, left, g.arg("cols"), 4, terms)
				g.StoreSums(at(dst), [4]vec{0, 1, 2, 3})
				g.Inc(dst, 16)
				next(row)
				return
			}
			g.across(j, left, g.arg("cols"), 4, func(s span) {
				start()
				zero(s.vectors)
				row := g.here("row")
				terms(s)
				next(row)
				for v := range s.vectors {
					s.load(x, at(dst).by(j), v)
					g.Do(add, x, x, vec(v))
					s.store(at(dst).by(j), v, x)
				}
			})
		})
	})
}

// summing keeps four vectors of float64 sums.
func (g *gen) summing() {
	const x, y, i reg = 1, 2, 3
	half := g.lanes / 2
	g.end(x, g.arg("x"), i)
	g.end(y, g.arg("y"), i)
	g.negate(i, g.arg("x").length(), i+1)
	for v := range vec(4) {
		g.constant(v, 0)
	}
	g.either(g.arg("dot"), func(dot bool) {
		loop := g.here("sum")
		for v := range vec(4) {
			g.LoadWide(4, at(x).by(i).plus(int(v)*half))
			if dot {
				g.LoadWide(5, at(y).by(i).plus(int(v)*half))
				g.MulAddWide(v, 4, 5)
			} else {
				g.Do(addWide, v, v, 4)
			}
		}
		g.Climb(i, 4*half, loop)
	})
	g.Do(addWide, 0, 0, 1)
	g.Do(addWide, 2, 2, 3)
	g.Do(addWide, 0, 0, 2)
	g.Store(g.arg("sums"), 0)
}

func (g *gen) widening() {
	const dst, x, i reg = 1, 2, 3
	const alpha, sum, term vec = 0, 1, 2
	g.Get(dst, g.arg("dst"))
	g.end(x, g.arg("x"), i)
	g.negate(i, g.arg("x").length(), i+1)
	g.Load(alpha, g.arg("alpha"))
	loop := g.here("widen")
	for v := range 2 {
		g.Load(sum, at(dst).plus(v*g.lanes))
		g.LoadWide(term, at(x).by(i).plus(v*g.lanes/2))
		g.MulAddWide(sum, alpha, term)
		g.Store(at(dst).plus(v*g.lanes), sum)
	}
	g.Inc(dst, 8*g.lanes)
	g.Climb(i, g.lanes, loop)
}

func (g *gen) ordering() {
	const low, high, stride, rows, j, left reg = 1, 2, 3, 4, 5, 6
	const a, b, least, greatest vec = 0, 1, 2, 3
	g.Get(low, g.arg("low"))
	g.Get(high, g.arg("high"))
	g.Get(stride, g.arg("stride"))
	g.negate(rows, g.arg("rows"), j)
	row := g.here("row")
	g.across(j, left, g.arg("cols"), 4, func(s span) {
		for v := range s.vectors {
			s.load(a, at(low).by(j), v)
			s.load(b, at(high).by(j), v)
			g.Do(smaller, least, a, b)
			g.Do(larger, greatest, a, b)
			s.store(at(low).by(j), v, least)
			s.store(at(high).by(j), v, greatest)
		}
	})
	g.Address(low, at(low).by(stride))
	g.Address(high, at(high).by(stride))
	g.Climb(rows, 1, row)
}
