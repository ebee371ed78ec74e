package main

import "math"

// An elementwise op sets out from its operands, which it leaves as they are.
type elementwise struct {
	arity  int
	unroll int // 1 leaves the registers of math.go free; so does 0, with which emit runs interleaved
	emit   func(a, b, c vec)
}

// ops lists the operations in the order of kernel.Op.
func (g *gen) ops() []elementwise {
	const out, p, q vec = 12, 13, 14
	long := func(f func(out, x vec)) elementwise { return elementwise{1, 1, func(a, _, _ vec) { f(out, a) }} }
	unary := func(f func(out, x vec)) elementwise { return elementwise{1, 0, long(f).emit} }
	binary := func(f func(out, x, y vec)) elementwise { return elementwise{2, 0, func(a, b, _ vec) { f(out, a, b) }} }
	geluGate, siluGate := gate{g, math.Sqrt(8 / math.Pi), 0.044715 * math.Sqrt(8/math.Pi)}, gate{g, 1, 0}
	short := func(arity int, f func(a, b, c vec)) elementwise { return elementwise{arity, 4, f} }
	plain := func(op arith) elementwise { return short(2, func(a, b, _ vec) { g.Do(op, out, a, b) }) }
	extreme := func(op arith) elementwise { return short(2, func(a, b, _ vec) { g.extreme(op, out, a, b, p) }) }
	test := func(x vec, c cond, y vec) {
		g.constant(p, 1)
		g.constant(q, 0)
		g.Select(out, x, c, y, p, q)
	}
	return []elementwise{
		short(1, func(a, _, _ vec) { g.Move(out, a) }), // Copy
		long(g.abs),
		long(func(out, x vec) { // Sign
			test(q, lt, x)
			g.Select(t0, x, lt, q, p, q)
			g.Do(sub, out, out, t0)
		}),
		long(g.Sqrt), unary(g.exp), long(g.log), unary(g.tanh), unary(g.sigmoid), unary(g.softplus), long(g.erf),
		unary(g.gelu), unary(geluGate.apply), unary(siluGate.apply),
		short(1, func(a, _, _ vec) { g.constant(p, 0); g.Do(larger, out, p, a) }), // ReLU
		plain(add), plain(sub), plain(mul), plain(div), extreme(larger), extreme(smaller),
		{2, 1, func(a, b, _ vec) { test(b, lt, a) }},                                    // Greater
		{2, 1, func(a, b, _ vec) { test(a, eq, b) }},                                    // Equal
		short(2, func(a, b, _ vec) { g.constant(p, 0); g.Select(out, p, lt, b, a, p) }), // Mask
		short(2, func(a, b, _ vec) { // SigmoidGrad
			g.constant(p, 1)
			g.Do(sub, p, p, b)
			g.Do(mul, out, a, b)
			g.Do(mul, out, out, p)
		}),
		short(2, func(a, b, _ vec) { // TanhGrad
			g.constant(p, 1)
			g.Do(mul, q, b, b)
			g.Do(sub, p, p, q)
			g.Do(mul, out, a, p)
		}),
		binary(g.geluGrad), binary(geluGate.grad), binary(siluGate.grad),
		short(3, func(a, b, c vec) { g.constant(p, 0); g.Select(out, p, lt, a, b, c) }), // Where
		short(3, func(a, b, c vec) { g.dropoutMask(out, a, b, c, p, q) }),
		short(3, func(a, b, c vec) { g.Move(out, c); g.MulAdd(out, a, b) }),                     // MulAdd
		short(3, func(a, b, c vec) { g.Do(sub, p, b, a); g.Move(out, a); g.MulAdd(out, p, c) }), // Lerp
	}
}

// mapping keeps operand i in the vector registers from 4i. One that is a splat is loaded once for each row.
func (g *gen) mapping() {
	const dst, rows, j, left, temp, views reg = 1, 5, 6, 7, 8, 9
	const out vec = 12
	pointer := func(view int) reg { return dst + reg(view) }
	field := func(view int, name string) mem { return mem{base: views + reg(view), field: "View_" + name} }
	start := g.here("mapping")
	for view, name := range []string{"Dst", "A", "B", "C"} {
		g.Get(views+reg(view), g.arg(name))
		g.Get(pointer(view), field(view, "Data"))
	}
	g.Get(rows, g.arg("Rows"))
	g.Get(temp, g.arg("Op"))
	ops := g.ops()
	g.cases(temp, 0, len(ops)-1, 1, func(code int) {
		op := ops[code]
		offsets := []vec{0, 1, 2, 3}[:op.unroll] // of the registers of each vector of a span
		if op.unroll == 0 {
			offsets = g.chains()
		}
		operands := func(splat bool, vectors int, load func(v vec, a mem, i int)) {
			for o := range op.arity {
				g.when(field(o+1, "Splat"), splat, func() {
					for i := range vectors {
						load(vec(4*o)+offsets[i], at(pointer(o+1)), i)
					}
				})
			}
		}
		row := g.here("row")
		operands(true, len(offsets), func(v vec, a mem, _ int) { g.Splat(v, a) })
		g.across(j, left, g.arg("Cols"), len(offsets), func(s span) {
			operands(false, s.vectors, func(v vec, a mem, i int) { s.load(v, a.by(j), i) })
			if op.unroll == 0 {
				g.interleave(offsets[:s.vectors], func() { op.emit(0, 4, 8) })
				for i, offset := range offsets[:s.vectors] {
					s.store(at(dst).by(j), i, out+offset)
				}
				return
			}
			for i := range vec(s.vectors) {
				op.emit(i, 4+i, 8+i)
				s.store(at(dst).by(j), int(i), out)
			}
		})
		for view := range op.arity + 1 {
			g.Get(temp, field(view, "Stride"))
			g.Address(pointer(view), at(pointer(view)).by(temp))
		}
		g.Inc(rows, -1)
		g.If(rows, gt, 0, row)
	})
	g.Get(args, g.arg("Next"))
	g.If(args, gt, 0, start)
}
