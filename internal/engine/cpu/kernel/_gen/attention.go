package main

import "math"

// A columnWalker emits passes down one vector of columns of a matrix. Each pass interleaves several rows.
type columnWalker struct{ *gen }

// The registers of a [columnWalker]. Rows are addressed by their offset, so that two matrices can share it.
const columnStride, columnFirst, columnOffset, columnRowsLeft, columnA, columnB reg = 1, 2, 3, 4, 5, 6

// forEachVector emits body for each vector of columns.
func (g columnWalker) forEachVector(body func()) {
	g.Get(columnStride, g.arg("stride"))
	g.Set(columnFirst, 0)
	loop := g.here("columns")
	body()
	g.Inc(columnFirst, g.lanes)
	g.Get(columnOffset, g.arg("cols"))
	g.IfReg(columnFirst, lt, columnOffset, loop)
}

// walk emits a pass down the rows. For each group of rows it calls load on each, with its register offset and in
// order, then compute on all, and then store on each. store may be nil.
func (g columnWalker) walk(load func(chain vec), compute func(), store func(chain vec)) {
	const start reg = 7
	g.Address(columnOffset, at(columnFirst))
	g.Get(columnRowsLeft, g.arg("rows"))
	for _, chains := range [][]vec{g.chains(), {0}} {
		visit := func(access func(vec)) {
			for _, chain := range chains {
				access(chain)
				g.Add(columnOffset, columnStride)
			}
		}
		g.block(func(end label) {
			g.If(columnRowsLeft, lt, len(chains), end)
			loop := g.here("rows")
			g.Address(start, at(columnOffset))
			visit(load)
			g.interleave(chains, compute)
			if store != nil {
				g.Address(columnOffset, at(start))
				visit(store)
			}
			g.Inc(columnRowsLeft, -len(chains))
			g.If(columnRowsLeft, ge, len(chains), loop)
		})
	}
}

// combine reduces the copies of v in all chains by op, and leaves the result in each.
func (g columnWalker) combine(op arith, v vec) {
	for _, chain := range g.chains()[1:] {
		g.Do(op, v, v, v+chain)
	}
	for _, chain := range g.chains()[1:] {
		g.Move(v+chain, v)
	}
}

func (g columnWalker) fill(v vec, value float64) {
	g.interleave(g.chains(), func() { g.constant(v, value) })
}

func (g columnWalker) loader(v vec, base reg) func(vec) {
	return func(chain vec) { g.Load(v+chain, at(base).by(columnOffset)) }
}

func (g columnWalker) storer(v vec, base reg) func(vec) {
	return func(chain vec) { g.Store(at(base).by(columnOffset), v+chain) }
}

func (g *gen) columnSoftmax() {
	const top, x, sum, out vec = 0, u0, u3, 12
	w := columnWalker{g}
	g.Get(columnA, g.arg("data"))
	w.forEachVector(func() {
		w.fill(top, -math.MaxFloat32)
		w.walk(w.loader(x, columnA), func() { g.Do(larger, top, top, x) }, nil)
		w.combine(larger, top)
		w.fill(sum, 0)
		w.walk(w.loader(x, columnA), func() {
			g.Do(sub, x, x, top)
			g.constant(out, -88)
			g.Do(larger, x, out, x)
			g.boundedExp(out)
			g.Do(add, sum, sum, out)
		}, w.storer(out, columnA))
		w.combine(add, sum)
		g.interleave(g.chains(), func() {
			g.constant(x, 1)
			g.Do(larger, sum, x, sum) // only a column of −Inf has a sum below 1
			g.Do(div, sum, x, sum)
		})
		w.walk(w.loader(x, columnA), func() { g.Do(mul, x, x, sum) }, w.storer(x, columnA))
	})
}

func (g *gen) columnSoftmaxGrad() {
	const gradient, probability, sum vec = 0, 2, 4
	w := columnWalker{g}
	load := func(chain vec) {
		w.loader(gradient, columnA)(chain)
		w.loader(probability, columnB)(chain)
	}
	g.Get(columnA, g.arg("data"))
	g.Get(columnB, g.arg("probabilities"))
	w.forEachVector(func() {
		w.fill(sum, 0)
		w.walk(load, func() { g.MulAdd(sum, gradient, probability) }, nil)
		w.combine(add, sum)
		w.walk(load, func() {
			g.Do(sub, gradient, gradient, sum)
			g.Do(mul, gradient, gradient, probability)
		}, w.storer(gradient, columnA))
	})
}
