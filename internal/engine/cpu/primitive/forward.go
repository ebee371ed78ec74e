package primitive

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// newForward chooses how to compute y = x·filtersᵀ.
func newForward(c conv) Plan {
	if !c.hasEmptyWindow && len(c.runs) == 1 && len(c.runs[0]) == 1 {
		rows, terms := c.x.N*c.y.countPixels(), c.runs[0][0].n
		// Wide vectors speed up the multiplications but not the transposition, and long sums hide adding up their lanes.
		if rows <= fewRows && terms >= 32 || rows <= 4*kernel.Lanes() && terms >= 256 {
			return newDotProductConv(c)
		}
	}
	return newTiledConv(c)
}

// tiledConv transposes a panel of filters, and runs a tile over each class of a block's pixels with it.
type tiledConv struct {
	conv
	panel      int       // filters
	filters    []int32   // the offset of each filter of a panel
	used       []run     // the parts of a filter that ever overlap the image; x is the row of the panel
	depth      int       // rows of a panel
	colA, rowB [][]int32 // for each class

	gradientRows []int32 // if it computes an input gradient, the offset in the filters of each row of a panel
}

func newTiledConv(c conv) *tiledConv {
	p := &tiledConv{conv: c, panel: panelWidth(c.out)}
	p.filters = newOffsetTable(p.panel, c.filter())
	row := make([]int, c.taps)
	for tap := range row {
		if !slices.ContainsFunc(c.classes, func(c class) bool { return slices.Contains(c.tap, tap) }) {
			continue
		}
		if n := len(p.used) - 1; n >= 0 && p.used[n].f+p.used[n].n == tap*c.in {
			p.used[n].n += c.in
		} else {
			p.used = append(p.used, run{p.depth, tap * c.in, c.in})
		}
		row[tap] = p.depth
		p.depth += c.in
	}
	for _, class := range c.classes {
		var colA, rowB []int32
		for i, tap := range class.tap {
			for channel := range c.in {
				colA = append(colA, class.tapX[i]+int32(channel))
				rowB = append(rowB, int32((row[tap]+channel)*p.panel))
			}
		}
		p.colA, p.rowB = append(p.colA, colA), append(p.rowB, rowB)
	}
	return p
}

// newGatheredInputGrad plans the gradient of the input as a convolution of the result's gradient. Unlike [inputGrad],
// it writes each pixel once, but it must copy the filters and cannot skip zeros.
func newGatheredInputGrad(g Geometry) *tiledConv {
	p := newTiledConv(newConv(g.swapImages(), forwardPixels, byInputPixel))
	for _, u := range p.used {
		for i := u.f; i < u.f+u.n; i++ {
			tap, filter := i/p.in, i%p.in
			p.gradientRows = append(p.gradientRows, int32((filter*p.taps+tap)*p.out))
		}
	}
	return p
}

func (p *tiledConv) run(r *Runner) {
	a := &r.args
	a.truncate(p.size.y, p.size.x, p.size.f)
	p.fillEmptyWindows(a)
	if p.work > 0 {
		r.split(p, p.groups*p.blocks()*ceilDiv(p.out, p.panel), p.work)
	}
}

func (p *tiledConv) part(r *Runner, s *workspace, i int) {
	panels := ceilDiv(p.out, p.panel)
	block, first := i/panels%p.blocks(), i%panels*p.panel
	a, at := &r.args, p.start(i/panels/p.blocks(), block)
	t := kernel.Tile{
		A: a.In[0][at.x:], B: s.b.take(p.depth * p.panel), C: a.Out[at.y+first:], N: min(p.panel, p.out-first),
		Epilogue: a.epilogue(at.y%p.y.C + first),
	}
	if p.gradientRows != nil {
		kernel.Gather(matrix(t.B, p.panel), a.In[1][at.f+first:], p.gradientRows, t.N)
	} else {
		for _, u := range p.used {
			kernel.TransposeRows(matrix(t.B[u.x*p.panel:], p.panel), a.In[1][at.f+first*p.filter()+u.f:], p.filters[:t.N], u.n)
		}
	}
	for c := range p.classes {
		t.RowA, t.RowC = p.pixels(&p.classes[c], block)
		t.ColA, t.RowB = p.colA[c], p.rowB[c]
		t.Run()
	}
}

// dotProductConv reads the filters in place, which is faster when there are few pixels, each with one run.
type dotProductConv struct {
	conv
	filters []int32 // the offset of each filter's run, the last repeated up to a multiple of 4
}

func newDotProductConv(c conv) *dotProductConv {
	p := &dotProductConv{conv: c}
	for o := range ceilDiv(c.out, 4) * 4 {
		p.filters = append(p.filters, int32(min(o, c.out-1)*c.filter()+c.runs[0][0].f))
	}
	return p
}

func (p *dotProductConv) run(r *Runner) {
	r.args.truncate(p.size.y, p.size.x, p.size.f)
	r.split(p, p.groups*r.divide(p.out/16, p.work), p.work)
}

func (p *dotProductConv) part(r *Runner, s *workspace, i int) {
	first, n := splitRange(p.out, 16, r.pieces, i%r.pieces)
	a, at, pixels := &r.args, p.start(i/r.pieces, 0), p.classes[0].pixelX
	rows, stride := len(pixels), len(p.filters)
	d := kernel.Dots{
		A: a.In[0][at.x:], B: a.In[1][at.f:], C: s.c.take(rows * stride), K: p.runs[0][0].n,
		RowA: pixels, RowB: p.filters[first:][:ceilDiv(n, 4)*4], RowC: s.rowC.take(rows, stride),
	}
	d.Run()
	e := a.epilogue(at.y%p.y.C + first)
	applyEpilogue(matrix(a.Out[at.y+first:], p.y.C), matrix(d.C, stride), rows, n, &e)
}

// applyEpilogue applies an epilogue to complete sums, which it overwrites.
func applyEpilogue(out, sums kernel.View, rows, cols int, e *kernel.Epilogue) {
	switch {
	case e.Accumulate:
		kernel.MapRows(kernel.MulAdd, rows, cols, out, sums, kernel.View{Data: []float32{e.Alpha}, Splat: true}, out)
	case e.ReLU:
		if e.Bias != nil {
			kernel.MapRows(kernel.Add, rows, cols, sums, sums, matrix(e.Bias, 0), none)
		}
		kernel.MapRows(kernel.ReLU, rows, cols, out, sums, none, none)
	case e.Bias != nil:
		kernel.MapRows(kernel.Add, rows, cols, out, sums, matrix(e.Bias, 0), none)
	default:
		kernel.MapRows(kernel.Copy, rows, cols, out, sums, none, none)
	}
}
