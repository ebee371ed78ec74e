package main

import "slices"

// transposing does a strip of side rows, a square block at a time. The last block steps back to end with the rows.
func (g *gen) transposing() {
	const src, rows, to, stride, j, last, temp reg = 1, 2, 3, 4, 5, 6, 7
	g.Get(rows, g.arg("rows"))
	g.Get(stride, g.arg("stride"))
	g.Get(to, g.arg("dst"))
	g.Set(j, 0)
	g.Get(temp, g.arg("rows").length())
	g.cases(temp, 1, g.lanes/8, 8, func(octets int) {
		side := 8 * octets
		block, temps := g.free()[:side], [4]vec(g.free()[side:])
		g.Part(temp)
		g.Get(last, g.arg("cols"))
		g.Inc(last, -side)
		loop := g.here("block")
		g.Get(src, g.arg("src"))
		g.Address(src, at(src).by(j))
		// Row i goes to quad i/4 of its vectors, which leaves only 4×4 transposes within quads.
		for i := range side {
			g.Get32(temp, at(rows).plus(i))
			g.Address(temp, at(src).by(temp))
			for column := 0; column < side; column += 4 {
				g.LoadQuad(block[column+i%4], i/4, at(temp).plus(column))
			}
		}
		for quads := range slices.Chunk(block, 4) {
			g.TransposeQuads([4]vec(quads), temps)
			for _, v := range quads {
				span{g, 1, side < g.lanes}.store(at(to), 0, v)
				g.Address(to, at(to).by(stride))
			}
		}
		g.block(func(end label) {
			g.IfReg(j, eq, last, end)
			g.Inc(j, side)
			g.IfReg(j, le, last, loop)
			g.Address(j, at(last))
			g.Get(to, g.arg("lastDst"))
			g.Jump(loop)
		})
	})
}

// gathering runs down all the rows with each span, since most rows are only a vector or two.
func (g *gen) gathering() {
	const dst, src, stride, rows, i, j, left, temp reg = 1, 2, 3, 4, 5, 6, 7, 8
	g.Get(stride, g.arg("stride"))
	g.end(rows, g.arg("rows"), temp)
	g.across(j, left, g.arg("cols"), 2, func(s span) {
		g.Get(dst, g.arg("dst"))
		g.Address(dst, at(dst).by(j))
		g.Get(src, g.arg("src"))
		g.Address(src, at(src).by(j))
		g.negate(i, g.arg("rows").length(), temp)
		row := g.here("row")
		g.Get32(temp, at(rows).by(i))
		for v := range s.vectors {
			s.load(0, at(src).by(temp), v)
			g.Store(at(dst).plus(v*g.lanes), 0)
		}
		g.Address(dst, at(dst).by(stride))
		g.Climb(i, 1, row)
	})
}

func (g *gen) squeezing() {
	const src, table, values, offsets, n, i, j, left, temp reg = 1, 2, 3, 4, 5, 6, 7, 8, 9
	g.Get(table, g.arg("table"))
	g.Get(values, g.arg("values"))
	g.Get(offsets, g.arg("offsets"))
	g.Get(n, g.arg("listed"))
	g.each(i, g.arg("rows").length(), temp, func() {
		g.row(src, g.arg("src"), g.arg("rows"), i, temp)
		g.across(j, left, g.arg("table").length(), 1, func(s span) {
			s.load(0, at(src).by(j), 0)
			s.load(1, at(table).by(j), 0)
			g.Squeeze(values, offsets, n, 0, 1, [2]reg{temp, temp + 1})
		})
		g.Get(temp, g.arg("ends"))
		g.Put32(at(temp).by(i), n)
	})
}
