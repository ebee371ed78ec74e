package main

import "math"

// A gen emits one kernel. It adds loops and branches to a machine.
type gen struct {
	machine
	lanes int
	arg   func(field string) mem
}

// free lists the vector registers but for the spare one.
func (g *gen) free() (list []vec) {
	for v := range vec(g.Vectors()) {
		if v != spare {
			list = append(list, v)
		}
	}
	return list
}

// when emits body for the case that a flag has the given value.
func (g *gen) when(flag mem, is bool, body func()) {
	g.block(func(end label) {
		g.IfFlag(flag, !is, end)
		body()
	})
}

// either emits body for both values of a flag.
func (g *gen) either(flag mem, body func(is bool)) {
	g.block(func(end label) {
		g.when(flag, true, func() {
			body(true)
			g.Jump(end)
		})
		body(false)
	})
}

// cases emits body(i) for each i from first to last, and runs the first for which r ≤ i·unit, or else the last.
func (g *gen) cases(r reg, first, last, unit int, body func(i int)) {
	g.block(func(end label) {
		var search func(lo, hi int)
		search = func(lo, hi int) {
			if lo == hi {
				body(lo)
				g.Jump(end)
				return
			}
			mid := (lo + hi) / 2
			g.block(func(lower label) {
				g.If(r, le, mid*unit, lower)
				search(mid+1, hi)
			})
			search(lo, mid)
		}
		search(first, last)
	})
}

// each emits a loop in which i counts from 0 to a positive limit. Body may clobber temp.
func (g *gen) each(i reg, limit mem, temp reg, body func()) {
	g.Set(i, 0)
	loop := g.here("each")
	body()
	g.Inc(i, 1)
	g.Get(temp, limit)
	g.IfReg(i, lt, temp, loop)
}

// negate sets r to minus the integer at a: the start of a counter that increments to zero.
func (g *gen) negate(r reg, a mem, temp reg) {
	g.Get(temp, a)
	g.Set(r, 0)
	g.Sub(r, temp)
}

// end points r just past the slice at a, which a negative counter then indexes.
func (g *gen) end(r reg, a mem, temp reg) {
	g.Get(r, a)
	g.Get(temp, a.length())
	g.Address(r, at(r).by(temp))
}

// row points r at data[table[i]], for slices at the given addresses.
func (g *gen) row(r reg, data, table mem, i, temp reg) {
	g.Get(temp, table)
	g.Get32(temp, at(temp).by(i))
	g.Get(r, data)
	g.Address(r, at(r).by(temp))
}

func (g *gen) constant(v vec, value float64) { g.Bits(v, math.Float32bits(float32(value))) }

// A span is a number of adjacent vectors, of which the last may be a part.
type span struct {
	*gen
	vectors int
	part    bool
}

func (s span) cut(i int) bool { return s.part && i == s.vectors-1 }

// load loads vector i of the span at a.
func (s span) load(v vec, a mem, i int) {
	if a = a.plus(i * s.lanes); s.cut(i) {
		s.LoadPart(v, a)
	} else {
		s.Load(v, a)
	}
}

// store stores vector i of the span at a.
func (s span) store(a mem, i int, v vec) {
	if a = a.plus(i * s.lanes); s.cut(i) {
		s.StorePart(a, v)
	} else {
		s.Store(a, v)
	}
}

// mulAdd adds x times vector i of the span at a to v.
func (s span) mulAdd(v, x vec, a mem, i int, temp vec) {
	if s.cut(i) {
		s.load(temp, a, i)
		s.MulAdd(v, x, temp)
	} else {
		s.MulAddMem(v, x, a.plus(i*s.lanes))
	}
}

// across covers columns j from 0 to n with spans of the widest size, then of one vector, then with a part.
func (g *gen) across(j, left reg, n mem, widest int, body func(span)) {
	g.Set(j, 0)
	g.Get(left, n)
	for _, vectors := range []int{widest, 1}[:min(widest, 2)] {
		g.block(func(end label) {
			width := vectors * g.lanes
			g.If(left, lt, width, end)
			loop := g.here("across")
			body(span{g, vectors, false})
			g.Inc(j, width)
			g.Inc(left, -width)
			g.If(left, ge, width, loop)
		})
	}
	g.block(func(end label) {
		g.If(left, eq, 0, end)
		g.Part(left)
		body(span{g, 1, true})
	})
}
