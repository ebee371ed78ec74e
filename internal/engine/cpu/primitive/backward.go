package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

const (
	minSparseWork    = 1 << 15 // multiplications, below which a search for zeros costs more than it saves
	maxSparseDensity = 0.48    // the density of a gradient below which the sparse kernel is faster
)

// begin returns the epilogue of a gradient's first terms, and clears Out unless those terms cover it exactly.
func (a *Args) begin(covers bool) kernel.Epilogue {
	if a.Accumulate {
		return kernel.Epilogue{Accumulate: true, Alpha: a.Alpha}
	}
	if !covers {
		clear(a.Out)
	}
	return kernel.Epilogue{Accumulate: !covers, Alpha: 1}
}

// density estimates the nonzero fraction of g, from indices that the golden ratio spreads evenly.
func density(g []float32) float64 {
	const samples = 64
	n := 0
	for i := range uint32(samples) {
		if g[uint64(i*0x9e3779b9)*uint64(len(g))>>32] != 0 {
			n++
		}
	}
	return float64(n) / samples
}

// inputGrad adds each pixel's g·filters to the window that it came from.
type inputGrad struct {
	conv
	filters []int32 // the offset of each
	covers  bool
}

func newInputGrad(c conv) *inputGrad {
	return &inputGrad{c, newOffsetTable(c.out, c.filter()), !c.hasEmptyWindow && c.taps == 1 && c.x.Dims == c.y.Dims}
}

func (p *inputGrad) run(r *Runner) {
	a := &r.args
	a.truncate(p.size.x, p.size.y, p.size.f)
	if r.first = a.begin(p.covers); p.work > 0 {
		limit := maxSparseDensity
		if p.y.N*p.y.countPixels() <= fewRows { // reading the filters dominates, and wide vectors leave little arithmetic to save
			limit *= 8 / float64(kernel.Lanes())
		}
		r.sparse = p.work > minSparseWork && density(a.In[0]) < limit
		r.split(p, p.groups*p.blocks()*r.divide(2*p.in/wideChannels/p.blocks(), p.work), p.work)
	}
}

func (p *inputGrad) part(r *Runner, s *workspace, i int) {
	block := i / r.pieces % p.blocks()
	a, at := &r.args, p.start(i/r.pieces/p.blocks(), block)
	first, n := splitRange(p.in, 32, r.pieces, i%r.pieces)
	m := multiplication{
		a: a.In[0][at.y:], b: a.In[1][at.f+first:], c: a.Out[at.x+first:], rowB: p.filters,
		skippedColumns: p.in - n, toInput: true, hasFirst: true, sparse: r.sparse, Epilogue: r.first,
	}
	for c := range p.classes {
		m.rowC, m.tableA = p.pixels(&p.classes[c], block)
		m.runs = p.runs[c]
		m.run(s)
	}
}

// filterGrad adds gᵀ·windows to the filters, class after class and block after block.
type filterGrad struct {
	conv
	filters []int32 // the offset of each
	whole   []run   // if it is thin, windows are first copied out to make this one
}

func newFilterGrad(c conv) *filterGrad {
	p := &filterGrad{conv: c, filters: newOffsetTable(c.out, c.filter())}
	if c.thin() {
		p.whole = []run{{0, 0, c.filter()}}
	}
	return p
}

func (p *filterGrad) run(r *Runner) {
	a := &r.args
	a.truncate(p.size.f, p.size.y, p.size.x)
	if r.first = a.begin(p.work > 0 && len(p.classes[0].tap) == p.taps); p.work > 0 {
		// With few pixels the filters dominate memory traffic, and the sparse kernel passes over them in order.
		r.sparse = p.work > minSparseWork && density(a.In[0]) < maxSparseDensity+9/float64(p.y.N*p.y.countPixels())
		r.split(p, p.groups*r.divide(p.out/12, p.work), p.work)
	}
}

func (p *filterGrad) part(r *Runner, s *workspace, i int) {
	a := &r.args
	first, n := splitRange(p.out, 2, r.pieces, i%r.pieces)
	m := multiplication{rowC: p.filters[first:][:n], hasFirst: first == 0, sparse: r.sparse, Epilogue: r.first}
	for block := range p.blocks() {
		at := p.start(i/r.pieces, block)
		m.a, m.b, m.c = a.In[0][at.y+first:], a.In[1][at.x:], a.Out[at.f:]
		if p.whole != nil && (!r.sparse || p.out > 8) { // else too few entries use each copy
			p.unfolded(&m, s, block)
			continue
		}
		for c := range p.classes {
			m.rowB, m.tableA = p.pixels(&p.classes[c], block)
			m.runs = p.runs[c]
			m.run(s)
			m.Accumulate = true
		}
	}
}

// unfolded runs m on copies of a block's windows, as many at a time as fit the L1 cache.
func (p *filterGrad) unfolded(m *multiplication, s *workspace, block int) {
	stride := (p.filter() + 2*kernel.Lanes() - 2) &^ (kernel.Lanes() - 1) // a run's last vector is written whole
	depth := min(max(l1Floats/stride, sparseDepth), denseDepth)
	x, windows := m.b, s.c.take(depth*stride)
	m.b, m.tableA, m.runs = windows, s.pixels[:0], p.whole
	flush := func() {
		m.rowB = s.rowC.take(len(m.tableA), stride)
		m.run(s)
		s.pixels, m.tableA, m.Accumulate = m.tableA, m.tableA[:0], true
	}
	for c := range p.classes {
		for pixelX, pixelY := p.pixels(&p.classes[c], block); len(pixelX) > 0; {
			if len(m.tableA) == depth {
				flush()
			}
			n := min(len(pixelX), depth-len(m.tableA))
			if len(p.classes[c].tap) < p.taps {
				clear(windows[len(m.tableA)*stride:][:n*stride])
			}
			for _, r := range p.runs[c] {
				kernel.Gather(matrix(windows[len(m.tableA)*stride+r.f:], stride), x[r.x:], pixelX[:n], r.n)
			}
			m.tableA, pixelX, pixelY = append(m.tableA, pixelY[:n]...), pixelX[n:], pixelY[n:]
		}
	}
	flush()
}
