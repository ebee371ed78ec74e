package main

import "slices"

// The views of an LSTM cell, as the registers that point to their current rows.
const (
	cellProduct reg = 1 + iota
	cellInput
	cellTape
	cellPrevious
	cellCarry
	cellOut
	cellPassed
	cellColumn // the first of the registers that are not views
	cellColumnsLeft
	cellRowsLeft
	cellIndex
	cellH
	cellT
)

var cellViews = []string{"Product", "Input", "Tape", "Previous", "Carry", "Out", "Passed"}

// The units of the tape.
const gateI, gateF, gateG, gateO, stateC = 0, 1, 2, 3, 4

func (g *gen) cellField(view reg, name string) mem {
	return g.arg(cellViews[view-cellProduct] + "+View_" + name)
}

func (g *gen) lstmCell() {
	for view := cellProduct; view < cellColumn; view++ {
		g.Get(view, g.cellField(view, "Data"))
	}
	g.Get(cellRowsLeft, g.arg("Rows"))
	g.Get(cellH, g.arg("H"))
	g.either(g.arg("Backward"), func(backward bool) {
		row := g.here("row")
		g.across(cellColumn, cellColumnsLeft, g.arg("H"), len(g.chains()), func(s span) {
			g.Address(cellIndex, at(cellColumn))
			if c := (&cell{span: s}); backward {
				c.backward()
			} else {
				c.forward()
			}
		})
		for view := cellProduct; view < cellColumn; view++ {
			g.Get(cellT, g.cellField(view, "Stride"))
			g.Address(view, at(view).by(cellT))
		}
		g.Inc(cellRowsLeft, -1)
		g.If(cellRowsLeft, gt, 0, row)
	})
}

// A cell emits the step for a span of columns, with one interleaved chain of instructions for each vector.
type cell struct {
	span
	unit int // that cellIndex points into
}

func (c *cell) compute(body func()) { c.interleave(c.chains()[:c.vectors], body) }

// access calls move for each vector of a unit. Views that are too large for the cache have their next row prefetched.
func (c *cell) access(view reg, unit int, move func(chain vec, a mem, i int)) {
	for ; c.unit < unit; c.unit++ {
		c.Add(cellIndex, cellH)
	}
	for ; c.unit > unit; c.unit-- {
		c.Sub(cellIndex, cellH)
	}
	if slices.Contains([]reg{cellInput, cellTape, cellPrevious, cellOut}, view) {
		c.Get(cellT, c.cellField(view, "Stride"))
		c.Add(cellT, cellIndex)
		for j := 0; j < c.vectors*c.lanes; j += lineFloats {
			c.Prefetch(at(view).by(cellT).plus(j))
		}
	}
	for i, chain := range c.chains()[:c.vectors] {
		move(chain, at(view).by(cellIndex), i)
	}
}

func (c *cell) read(v vec, view reg, unit int) {
	c.access(view, unit, func(chain vec, a mem, i int) { c.load(v+chain, a, i) })
}

// write stores v to a unit of each view. It clobbers t0.
func (c *cell) write(v vec, unit int, views ...reg) {
	for _, view := range views {
		c.access(view, unit, func(chain vec, a mem, i int) {
			source := v + chain
			if c.cut(i) {
				c.Move(t0, source)
				source = t0
			}
			c.store(a, i, source)
		})
	}
}

// readSum sets v to the sum of a unit of Product and Input. It clobbers t0.
func (c *cell) readSum(v vec, unit int) {
	c.read(v, cellProduct, unit)
	c.read(t0, cellInput, unit)
	c.compute(func() { c.Do(add, v, v, t0) })
}

func (c *cell) forward() {
	const x, y, state vec = 0, 10, 12 // not used by sigmoid and tanh
	gate := func(v vec, unit int, activation func(out, x vec)) {
		c.readSum(v, unit)
		c.compute(func() { activation(v, v) })
		c.write(v, unit, cellTape)
	}
	gate(y, gateI, c.sigmoid)
	c.read(state, cellCarry, 0)
	gate(x, gateF, c.sigmoid)
	c.compute(func() { c.Do(mul, state, state, x) })
	gate(x, gateG, c.tanh)
	c.compute(func() { c.MulAdd(state, x, y) })
	gate(y, gateO, c.sigmoid)
	c.write(state, stateC, cellTape)
	c.write(state, 0, cellCarry)
	c.compute(func() {
		c.tanh(x, state)
		c.Do(mul, x, x, y)
	})
	c.write(x, 0, cellOut, cellPassed)
}

func (c *cell) backward() {
	const d, x, y, dh, dc vec = 0, t1, t2, 10, 12
	// The derivatives of the activations, in terms of their results, multiply v. Both clobber t0.
	sigmoidGrad := func(v, result vec) {
		c.constant(t0, 1)
		c.Do(sub, t0, t0, result)
		c.Do(mul, v, v, result)
		c.Do(mul, v, v, t0)
	}
	tanhGrad := func(v, result vec) {
		c.Do(mul, t0, result, result)
		c.Do(mul, t0, t0, v)
		c.Do(sub, v, v, t0)
	}
	emit := func(unit int, body func()) {
		c.compute(body)
		c.write(d, unit, cellOut, cellPassed)
	}
	const tanhC = t3
	c.read(d, cellTape, stateC)
	c.compute(func() { c.tanh(tanhC, d) })
	c.readSum(dh, 0)
	c.read(dc, cellCarry, 0)
	c.read(x, cellTape, gateO)
	emit(gateO, func() {
		c.Do(mul, y, dh, x)
		tanhGrad(y, tanhC)
		c.Do(add, dc, dc, y)
		c.Do(mul, d, dh, tanhC)
		sigmoidGrad(d, x)
	})
	c.read(x, cellTape, gateG)
	c.read(y, cellTape, gateI)
	emit(gateI, func() { c.Do(mul, d, dc, x); sigmoidGrad(d, y) })
	emit(gateG, func() { c.Do(mul, d, dc, y); tanhGrad(d, x) })
	c.read(x, cellTape, gateF)
	c.read(y, cellPrevious, 0)
	emit(gateF, func() {
		c.Do(mul, d, dc, y)
		sigmoidGrad(d, x)
		c.Do(mul, dc, dc, x)
	})
	c.write(dc, 0, cellCarry)
}
