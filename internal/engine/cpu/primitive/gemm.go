package primitive

import (
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// The sizes of a gemm's blocks.
const (
	maxBlockDepth      = 256
	maxBlockColumns    = 768
	blockFloatsPerLane = 6144 // 192 KB with AVX2 and 384 KB with AVX-512, whose CPUs have larger L2 caches
	stripRows          = 8 * kernel.TileRows
	prefetchRows       = 4 * stripRows // at the end of a block, during which the next one is prefetched
	packRows           = 32            // that are read side by side: as many streams as a hardware prefetcher follows
)

// A gemm is a dense, cache-blocked matmul. It packs a block of b that fits the L2 cache, and runs strips of a's rows
// through it. The depth of a block depends on k alone, so neither the other rows nor the worker count affect a row's result.
type gemm struct {
	batch, m, k, n int
	a, b           operand
	depth, columns int // of a block
}

// An operand is the layout of a's rows or of b's columns, which both have k terms.
type operand struct {
	stride, termStride int     // from one row or column to the next, and from one term to the next
	offsets            []int32 // of the stored rows of a block
}

// newOperand describes count rows or columns of k terms, to be packed depth terms at a time.
func newOperand(count, k, depth int, hasAdjacentTerms bool) operand {
	if hasAdjacentTerms || count == 1 {
		return operand{k, 1, newOffsetTable(kernel.TileWidth(), k)}
	}
	return operand{1, count, newOffsetTable(depth, count)}
}

// from returns data from the given term of a row or column on.
func (o *operand) from(data []float32, index, term int) []float32 {
	return data[index*o.stride+term*o.termStride:]
}

// region returns the memory of depth terms of count rows or columns, from the given term of one of them.
func (o *operand) region(data []float32, index, term, count, depth int) kernel.Region {
	r := kernel.Region{Data: data, Offset: index*o.stride + term*o.termStride, Stride: o.termStride, Rows: depth, Columns: count}
	if o.termStride == 1 {
		r.Stride, r.Rows, r.Columns = o.stride, count, depth
	}
	return r
}

// pack copies the first depth terms of the first count columns of src into the panels of a [kernel.GEMM].
func (o *operand) pack(panels, src []float32, count, depth int) {
	width := kernel.TileWidth()
	if o.termStride == 1 {
		for j := 0; j < count; j += width {
			panel, n := panels[j*depth:][:width*depth], min(width, count-j)
			if n%kernel.Lanes() != 0 {
				clear(panel) // stale subnormal numbers in the unused lanes would be slow
			}
			kernel.TransposeRows(matrix(panel, width), src[j*o.stride:], o.offsets[:n], depth)
		}
		return
	}
	for k := 0; k < depth; k += packRows {
		for j := 0; j < count; j += width {
			kernel.Gather(matrix(panels[j*depth+k*width:], width), src[j:], o.offsets[k:min(k+packRows, depth)], min(width, count-j))
		}
	}
}

func roundUpToPanels(n int) int { return ceilDiv(n, kernel.TileWidth()) * kernel.TileWidth() }

// newGEMM plans [MatMul] for dimensions that are all positive.
func newGEMM(batch, m, k, n int, flip ir.Transposition) *gemm {
	p := &gemm{batch: batch, m: m, k: k, n: n, depth: balancedBlockSize(k, maxBlockDepth)}
	if p.depth < k {
		p.depth = ceilDiv(p.depth, lineFloats) * lineFloats
	}
	width := kernel.TileWidth()
	p.columns = width * balancedBlockSize(ceilDiv(n, width), min(blockFloatsPerLane*kernel.Lanes()/p.depth, maxBlockColumns)/width)
	p.a, p.b = newOperand(m, k, p.depth, flip&ir.TransposeA == 0), newOperand(n, k, p.depth, flip&ir.TransposeB != 0)
	return p
}

func (p *gemm) run(r *Runner) {
	r.args.truncate(p.batch*p.m*p.n, p.batch*p.m*p.k, p.batch*p.k*p.n)
	work := p.batch * p.m * p.k * p.n
	r.split(p, p.batch*r.divide(max(p.m/stripRows, p.n/kernel.TileWidth())/p.batch, work), work)
}

// part computes a piece of one matrix. The longer side is split, since each piece reads all of the other operand.
func (p *gemm) part(r *Runner, s *workspace, i int) {
	piece := Block{RowCount: p.m, ColumnCount: p.n}
	if p.m > p.n {
		piece.Row, piece.RowCount = splitRange(p.m, stripRows, r.pieces, i%r.pieces)
	} else {
		piece.Column, piece.ColumnCount = splitRange(p.n, kernel.TileWidth(), r.pieces, i%r.pieces)
	}
	index, end := i/r.pieces, piece.Column+piece.ColumnCount
	b, panels := r.args.In[1][index*p.k*p.n:], s.b.take(p.depth*p.columns)
	for block := piece; block.Column < end; block.Column += p.columns {
		block.ColumnCount = min(p.columns, end-block.Column)
		for term := 0; term < p.k; term += p.depth {
			p.b.pack(panels, p.b.from(b, block.Column, term), block.ColumnCount, min(p.depth, p.k-term))
			column, nextTerm := block.Column, term+p.depth
			if nextTerm >= p.k {
				column, nextTerm = column+block.ColumnCount, 0
			}
			var next kernel.Region
			if column < end {
				next = p.b.region(b, column, nextTerm, min(p.columns, end-column), min(p.depth, p.k-nextTerm))
			}
			p.multiplyBlock(&r.args, s, panels, index, block, term, next)
		}
	}
}

// multiplyBlock adds the packed terms, which start at term, to a block of the matrix with the given index in the batch.
// Meanwhile it prefetches what is packed next, so that packing does not wait for memory.
func (p *gemm) multiplyBlock(args *Args, s *workspace, panels []float32, index int, block Block, term int, nextBlock kernel.Region) {
	a, out := args.In[0][index*p.m*p.k:], args.Out[index*p.m*p.n+block.Column:]
	g := kernel.GEMM{B: panels, N: block.ColumnCount, K: min(p.depth, p.k-term), StrideC: p.n, Epilogue: args.epilogue(block.Column)}
	isLast := term+g.K == p.k
	g.ReLU = g.ReLU && isLast
	if term > 0 {
		g.Bias = nil
		if !g.Accumulate {
			g.Accumulate, g.Alpha = true, 1
		}
	}
	for row, end := block.Row, block.Row+block.RowCount; row < end; row += stripRows {
		rowCount := min(stripRows, end-row)
		strip := matrix(p.a.from(a, row, term), p.k)
		var nextStrip kernel.Region
		if p.a.termStride > 1 {
			stored := strip.Data
			strip = matrix(s.a.take(rowCount*pitch(g.K)), pitch(g.K))
			kernel.TransposeRows(strip, stored, p.a.offsets[:g.K], rowCount)
			if row+stripRows < end {
				nextStrip = p.a.region(a, row+stripRows, term, min(stripRows, end-row-stripRows), g.K)
			} else if !isLast {
				nextStrip = p.a.region(a, block.Row, term+g.K, min(stripRows, block.RowCount), min(p.depth, p.k-term-g.K))
			}
		}
		later := new(kernel.Region)
		if end-row <= prefetchRows {
			later = &nextBlock
		}
		multiplyStrip(&g, out[row*p.n:], strip, rowCount, &nextStrip, later)
		if isLast && args.Consumer != nil {
			args.Consumer.ConsumeBlock(s.worker, Block{index*p.m + row, rowCount, block.Column, g.N})
		}
	}
}

// multiplyStrip runs g on the rows of a strip. It prefetches the first region, and the second in the time that remains.
func multiplyStrip(g *kernel.GEMM, out []float32, strip kernel.View, rowCount int, first, second *kernel.Region) {
	for i := 0; i < rowCount; i += g.M {
		ahead := second
		g.M = rowCount - i
		if first.Rows > 0 {
			ahead = first
			if g.M >= 3*kernel.TileRows {
				g.M = 2 * kernel.TileRows
			}
		}
		g.A, g.StrideA, g.C, g.Ahead = strip.Data[i*strip.Stride:], strip.Stride, out[i*g.StrideC:], *ahead
		g.Run()
		*ahead = g.Ahead
	}
}
