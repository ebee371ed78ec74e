package main

// maxPooling does up to four vectors of one pixel at a time, with all of its taps.
func (g *gen) maxPooling() {
	const xs, ys, dy, dx, taps, pixel, j, left, k, t reg = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 // the first four are at the current column
	const y, unrouted, p, q, r, zero vec = 0, 4, 8, 9, 10, 11
	g.constant(zero, 0)
	g.end(taps, g.arg("TapX"), t)
	g.either(g.arg("IsGradient"), func(isGradient bool) {
		g.each(pixel, g.arg("PixelX").length(), t, func() {
			g.row(xs, g.arg("X"), g.arg("PixelX"), pixel, t)
			g.row(ys, g.arg("Y"), g.arg("PixelY"), pixel, t)
			if isGradient {
				g.row(dy, g.arg("DY"), g.arg("PixelY"), pixel, t)
				g.row(dx, g.arg("DX"), g.arg("PixelX"), pixel, t)
			}
			g.across(j, left, g.arg("N"), 4, func(s span) {
				for i := range s.vectors {
					if isGradient {
						s.load(y+vec(i), at(ys), i)
						s.load(unrouted+vec(i), at(dy), i)
					} else {
						g.Bits(y+vec(i), 0xff800000) // -Inf
					}
				}
				g.negate(k, g.arg("TapX").length(), t)
				loop := g.here("tap")
				g.Get32(t, at(taps).by(k))
				for i := range s.vectors {
					if s.load(p, at(xs).by(t), i); !isGradient {
						g.extreme(larger, q, p, y+vec(i), r)
						g.Move(y+vec(i), q)
						continue
					}
					g.Select(q, p, lt, y+vec(i), zero, unrouted+vec(i))
					g.Do(xor, unrouted+vec(i), unrouted+vec(i), q)
					s.load(p, at(dx).by(t), i)
					g.Do(add, p, p, q)
					s.store(at(dx).by(t), i, p)
				}
				g.Climb(k, 1, loop)
				for i := 0; i < s.vectors && !isGradient; i++ {
					s.store(at(ys), i, y+vec(i))
				}
				for _, pointer := range []reg{xs, ys, dy, dx} {
					g.Inc(pointer, 4*s.vectors*g.lanes)
				}
			})
		})
	})
}
