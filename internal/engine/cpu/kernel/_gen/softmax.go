package main

// softmax does a vector of rows at a time, in three passes over their columns.
func (g *gen) softmax() {
	const first, stride, p, j, t reg = 1, 2, 3, 4, 5
	const x, top, sum, out vec = 0, 1, 3, 12 // math.go leaves the odd registers alone
	lanesOf := func(field string) mem {
		g.Address(p, g.arg(field))
		return at(p).by(first)
	}
	columns := func(body func()) {
		g.Address(p, lanesOf("work"))
		g.negate(j, g.arg("cols"), t)
		loop := g.here("column")
		g.Load(x, at(p))
		body()
		g.Address(p, at(p).by(stride))
		g.Climb(j, 1, loop)
	}
	g.Get(stride, g.arg("stride"))
	g.Set(first, 0)
	loop := g.here("rows")
	g.Load(top, lanesOf("work"))
	columns(func() {
		g.extreme(larger, out, top, x, t0)
		g.Move(top, out)
	})
	g.Store(lanesOf("top"), top)
	g.constant(sum, 0)
	columns(func() {
		g.Do(sub, x, x, top)
		g.exp(out, x)
		g.Store(at(p), out)
		g.Do(add, sum, sum, out)
	})
	g.log(out, sum)
	g.Store(lanesOf("logSum"), out)
	columns(func() {
		g.Do(div, x, x, sum)
		g.Store(at(p), x)
	})
	g.Inc(first, g.lanes)
	g.IfReg(first, lt, stride, loop)
}
