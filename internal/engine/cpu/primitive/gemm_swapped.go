package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// A swappedGEMM computes a·bᵀ as the transpose of b·aᵀ. It packs the few rows of a, and reads the weights b in place.
type swappedGEMM struct {
	m, k, n int
	a       operand
}

// prefersSwapped reports whether a [swappedGEMM] moves less data than a [gemm], and all of a fits the L2 cache.
func prefersSwapped(m, k, n int) bool {
	return m >= fewRows && m*k+2*m*n < k*n && 2*roundUpToPanels(m)*k <= 3*blockFloatsPerLane*kernel.Lanes()
}

func newSwappedGEMM(m, k, n int) *swappedGEMM {
	return &swappedGEMM{m, k, n, newOperand(m, k, k, true)}
}

func (p *swappedGEMM) run(r *Runner) {
	r.args.truncate(p.m*p.n, p.m*p.k, p.k*p.n)
	work := p.m * p.k * p.n
	r.split(p, r.divide(p.n/stripRows, work), work)
}

// part computes a range of the result's columns, a strip at a time.
func (p *swappedGEMM) part(r *Runner, s *workspace, i int) {
	args := &r.args
	first, count := splitRange(p.n, stripRows, r.pieces, i)
	g := kernel.GEMM{B: s.b.take(roundUpToPanels(p.m) * p.k), N: p.m, K: p.k, StrideA: p.k, StrideC: pitch(p.m)}
	g.C = s.c.take(stripRows * g.StrideC)
	sums := matrix(s.d.take(p.m*stripRows), stripRows)
	p.a.pack(g.B, args.In[0], p.m, p.k)
	for column := first; column < first+count; column += stripRows {
		g.A, g.M = args.In[1][column*p.k:], min(stripRows, first+count-column)
		g.Run()
		kernel.Transpose(sums, matrix(g.C, g.StrideC), g.M, p.m)
		epilogue := args.epilogue(column)
		applyEpilogue(matrix(args.Out[column:], p.n), sums, p.m, g.M, &epilogue)
	}
	if args.Consumer != nil {
		args.Consumer.ConsumeBlock(s.worker, Block{RowCount: p.m, Column: first, ColumnCount: count})
	}
}
