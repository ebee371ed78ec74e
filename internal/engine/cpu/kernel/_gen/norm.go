package main

// A rowGroup emits code for groups of four rows, whose sums one instruction sequence reduces across lanes.
type rowGroup struct{ *gen }

// The registers of a [rowGroup]. Row i of the group starts at offset rowOffset+i of each matrix.
const rowOffset, rowColumn, rowLeft, rowGroupsLeft, rowInverse, rowPointer reg = 1, 5, 6, 7, 8, 9

// forEachGroup emits body for each group, with rowInverse pointing to its four inverse standard deviations.
func (g rowGroup) forEachGroup(body func()) {
	g.Get(rowInverse, g.arg("inverses"))
	g.negate(rowGroupsLeft, g.arg("groupCount"), rowLeft)
	g.Set(rowOffset, 0)
	loop := g.here("group")
	g.Get(rowLeft, g.arg("stride"))
	for i := range reg(3) {
		g.Address(rowOffset+i+1, at(rowOffset+i))
		g.Add(rowOffset+i+1, rowLeft)
	}
	body()
	g.Get(rowOffset, g.arg("stride"))
	g.Add(rowOffset, rowOffset+3)
	g.Inc(rowInverse, 16)
	g.Climb(rowGroupsLeft, 1, loop)
}

// walk emits a pass along the rows. body gets a function that addresses the current columns of a row of the named matrices.
func (g rowGroup) walk(matrices []string, body func(s span, element func(matrix int, row vec) mem)) {
	g.across(rowColumn, rowLeft, g.arg("cols"), 1, func(s span) {
		for i, name := range matrices {
			pointer := rowPointer + reg(i)
			g.Get(pointer, g.arg(name))
			g.Address(pointer, at(pointer).by(rowColumn))
		}
		body(s, func(matrix int, row vec) mem { return at(rowPointer + reg(matrix)).by(rowOffset + reg(row)) })
	})
}

// loadVector loads the current columns of the named vector.
func (g rowGroup) loadVector(s span, v vec, name string) {
	const pointer reg = 13
	g.Get(pointer, g.arg(name))
	s.load(v, at(pointer).by(rowColumn), 0)
}

func (g rowGroup) zero(first vec) {
	for i := range vec(4) {
		g.constant(first+i, 0)
	}
}

// broadcastMeans replaces four vectors by their sums across lanes times the named factor.
func (g rowGroup) broadcastMeans(first vec, factor string, temp vec) {
	g.StoreSums(g.arg("sums"), [4]vec{first, first + 1, first + 2, first + 3})
	g.Splat(temp, g.arg(factor))
	for i := range vec(4) {
		g.Splat(first+i, g.arg("sums").plus(int(i)))
		g.Do(mul, first+i, first+i, temp)
	}
}

func (g *gen) normalizing() {
	const means, squares, x, weight, bias, y vec = 0, 4, 8, 9, 10, 11
	r := rowGroup{g}
	r.forEachGroup(func() {
		r.zero(means)
		g.when(g.arg("isCentered"), true, func() {
			r.walk([]string{"x"}, func(s span, element func(int, vec) mem) {
				for i := range vec(4) {
					s.load(x, element(0, i), 0)
					g.Do(add, means+i, means+i, x)
				}
			})
			r.broadcastMeans(means, "reciprocal", x)
		})

		r.zero(squares)
		r.walk([]string{"x", "normalized"}, func(s span, element func(int, vec) mem) {
			for i := range vec(4) {
				s.load(x, element(0, i), 0)
				g.Do(sub, x, x, means+i)
				if s.part { // through memory, which zeroes the lanes past the row
					s.store(element(1, i), 0, x)
					s.load(x, element(1, i), 0)
				}
				g.MulAdd(squares+i, x, x)
			}
		})
		g.StoreSums(g.arg("sums"), [4]vec{squares, squares + 1, squares + 2, squares + 3})
		g.Load(y, g.arg("sums"))
		g.Splat(x, g.arg("eps"))
		g.Splat(weight, g.arg("reciprocal"))
		g.MulAdd(x, y, weight)
		g.Sqrt(x, x)
		g.constant(y, 1)
		g.Do(div, x, y, x)
		g.Store(g.arg("roots"), x)
		for i := range 4 {
			g.Splat(squares+vec(i), g.arg("roots").plus(i))
			g.Get32(rowLeft, g.arg("roots").plus(i))
			g.Put32(at(rowInverse).plus(i), rowLeft)
		}

		r.walk([]string{"x", "normalized", "out"}, func(s span, element func(int, vec) mem) {
			r.loadVector(s, weight, "weight")
			r.loadVector(s, bias, "bias")
			for i := range vec(4) {
				s.load(x, element(0, i), 0)
				g.Do(sub, x, x, means+i)
				g.Do(mul, x, x, squares+i)
				g.Move(y, bias)
				g.MulAdd(y, x, weight)
				s.store(element(1, i), 0, x)
				s.store(element(2, i), 0, y)
			}
		})
	})
}

func (g *gen) normalizingGrad() {
	const means, projections, inverses, gradient, x, weight vec = 0, 4, 8, 12, 13, 14
	r := rowGroup{g}
	load := func(s span, element func(int, vec) mem, row vec) {
		s.load(gradient, element(0, row), 0)
		s.load(x, element(1, row), 0)
		g.Do(mul, gradient, gradient, weight)
	}
	r.forEachGroup(func() {
		r.zero(means)
		r.zero(projections)
		r.walk([]string{"gradient", "normalized"}, func(s span, element func(int, vec) mem) {
			r.loadVector(s, weight, "weight")
			for i := range vec(4) {
				load(s, element, i)
				g.Do(add, means+i, means+i, gradient)
				g.MulAdd(projections+i, gradient, x)
			}
		})
		r.broadcastMeans(means, "meanFactor", x)
		r.broadcastMeans(projections, "projectionFactor", x)
		for i := range 4 {
			g.Splat(inverses+vec(i), at(rowInverse).plus(i))
		}
		g.either(g.arg("hasAddend"), func(hasAddend bool) {
			r.walk([]string{"gradient", "normalized", "out", "addend"}, func(s span, element func(int, vec) mem) {
				r.loadVector(s, weight, "weight")
				for i := range vec(4) {
					load(s, element, i)
					g.Do(add, gradient, gradient, means+i)
					g.MulAdd(gradient, x, projections+i)
					if hasAddend {
						s.load(x, element(3, i), 0)
						g.MulAdd(x, gradient, inverses+i)
					} else {
						g.Do(mul, x, gradient, inverses+i)
					}
					s.store(element(2, i), 0, x)
				}
			})
		})
	})
}
