package main

// rescaling streams through the rows, and reads the coefficients and the sums from the L1 cache.
func (g *gen) rescaling() {
	const xs, gradients, out, j, left, remaining, products reg = 1, 2, 3, 4, 5, 6, 7
	const main, addend reg = 8, 11 // three each: center, scale and shift
	const x, d, z, h, p, q, zero, slope, ceiling vec = 0, 1, 2, 3, 4, 5, 6, 7, 8
	const sumMoments, sumGradients, rescale, inputGrad = 0, 1, 2, 3 // as kernel.RescaleMode
	const prefetchDistance = 512                                    // floats; the hardware stops at each page
	for i, name := range []string{"Center", "Scale", "Shift"} {
		g.Get(main+reg(i), g.arg("Main+Coefficients_"+name))
		g.Get(addend+reg(i), g.arg("Addend+Coefficients_"+name))
	}
	g.Get(xs, g.arg("X"))
	g.Get(gradients, g.arg("G"))
	g.Get(out, g.arg("Out"))
	g.Get(products, g.arg("Products"))
	g.Get(remaining, g.arg("X").length())
	g.constant(zero, 0)
	g.Splat(slope, g.arg("Rectifier+Rectifier_Slope"))
	g.Splat(ceiling, g.arg("Rectifier+Rectifier_Ceiling"))

	emitVector := func(mode int, s span, i int) {
		load := func(v vec, base reg) { s.load(v, at(base).by(j), i) }
		prefetch := func(base reg) {
			if i*g.lanes%16 == 0 {
				g.Prefetch(at(base).by(j).plus(i*g.lanes + prefetchDistance))
			}
		}
		center := func(coefficients reg) {
			load(p, coefficients)
			g.Do(sub, d, x, p)
		}
		scaleAndShift := func(coefficients reg) {
			load(z, coefficients+2)
			s.mulAdd(z, d, at(coefficients+1).by(j), i, p)
		}
		accumulate := func(term vec) {
			load(p, out)
			g.Do(add, p, p, term)
			s.store(at(out).by(j), i, p)
			load(q, products)
			g.MulAdd(q, term, d)
			s.store(at(products).by(j), i, q)
		}
		prefetch(xs)
		load(x, xs)
		if center(main); mode == sumMoments {
			accumulate(d)
			return
		}
		if scaleAndShift(main); mode == rescale {
			g.Do(mul, p, z, slope)
			g.Select(q, zero, lt, z, z, p)
			g.Do(smaller, q, ceiling, q)
			prefetch(out)
			s.store(at(out).by(j), i, q)
			return
		}
		prefetch(gradients)
		load(h, gradients)
		g.Do(mul, p, h, slope)
		g.Select(q, zero, lt, z, h, p)
		if g.Select(h, z, lt, ceiling, q, zero); mode == sumGradients {
			accumulate(h)
			return
		}
		center(addend)
		scaleAndShift(addend)
		s.mulAdd(z, h, at(main+1).by(j), i, p)
		prefetch(out)
		s.store(at(out).by(j), i, z)
	}

	g.Get(left, g.arg("Mode"))
	g.cases(left, sumMoments, inputGrad, 1, func(mode int) {
		row := g.here("row")
		g.Get(left, g.arg("Width"))
		g.block(func(end label) {
			g.IfReg(left, le, remaining, end)
			g.Address(left, at(remaining))
		})
		g.Put(slot(0), left)
		g.across(j, left, slot(0), 2, func(s span) {
			for i := range s.vectors {
				emitVector(mode, s, i)
			}
		})
		g.Get(left, slot(0))
		g.Address(xs, at(xs).by(left))
		g.Address(gradients, at(gradients).by(left))
		if mode >= rescale {
			g.Address(out, at(out).by(left))
		}
		g.Sub(remaining, left)
		g.If(remaining, gt, 0, row)
	})
}
