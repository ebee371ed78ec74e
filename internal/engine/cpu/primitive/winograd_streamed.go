package primitive

import (
	"cmp"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// The sizes, in floats, up to which transformed filters stay in the L3 cache, and up to which they are worth keeping.
const (
	maxCachedSpectrum = 1 << 20
	maxSpectrum       = 1 << 23
)

// A streamedWinograd is a [winograd] convolution of many tiles. It holds the whole transformed filters, and streams
// blocks of tiles past them, each of which stays in one worker's L2 cache.
//
// It also handles dilation, 1-D filters, whose tiles are lines, and 3-D filters, whose planes are summed directly.
// The gradient of the input is computed as a convolution with flipped filters.
type streamedWinograd struct {
	Geometry   // from the operand to the target; for the filters' gradient, from input to result
	target     role
	basis      kernel.Basis // of the input
	isLine     bool
	size       int // of a filter along a transformed axis
	planeCount int // of a filter
	points     int // in a tile

	xLayout, yLayout, filterLayout spectralLayout
	blocks                         []tileBlock
	product                        kernel.SpectralProduct // without data
	filterTiles, filterRows        []int32                // the offset of each tile of the filters, and that of its points
	filterSize                     int                    // of the transformed filters
	work                           int
}

// A spectralLayout holds the strides of a transformed tensor, which at each point is a matrix of a [kernel.SpectralProduct].
type spectralLayout struct{ vector, point int }

func newSpectralLayout(rowCount, channelCount int) spectralLayout {
	vector := rowCount * kernel.Lanes()
	return spectralLayout{vector, pitch(vector * ceilDiv(channelCount, kernel.Lanes()))}
}

// newStreamedWinograd plans the given tensor of a convolution, or returns nil if the method does not apply.
func newStreamedWinograd(g Geometry, target role) *streamedWinograd {
	w := g.window
	p := &streamedWinograd{Geometry: g, target: target, isLine: w.Size[1] == 1, size: int(w.Size[2]), planeCount: int(w.Size[0])}
	if p.size != 3 && p.size != 5 || !p.isLine && w.Size[1] != w.Size[2] || w.Stride != [...]int32{1, 1, 1} || w.Groups != 1 ||
		min(g.x.C, g.y.C) < 8 || g.x.size() == 0 || g.y.size() == 0 {
		return nil
	}
	if p.points = p.size + 3; !p.isLine {
		p.points *= p.points
	}
	if p.size == 5 {
		p.basis = kernel.Input5
	}
	if target == input {
		p.Geometry = g.swapImages()
		for axis, pad := range w.Pad {
			p.window.Pad[axis] = int32(w.Extent(axis, 1)-1) - pad
		}
	}
	lanes := kernel.Lanes()
	p.product = kernel.SpectralProduct{BlockWidth: lanes, VectorCount: ceilDiv(p.y.C, lanes), IsFilterGrad: target == filters}
	if p.x.C <= lanes/2 {
		p.product.BlockWidth /= 2
	}
	p.filterLayout = newSpectralLayout(p.planeCount*ceilDiv(p.x.C, lanes)*p.product.BlockWidth, p.y.C)
	if p.filterSize = p.points * p.filterLayout.point; p.filterSize > maxSpectrum {
		return nil
	}
	p.partitionTiles()
	p.listFilterTiles()
	return p
}

// listFilterTiles lists a tile for each plane and input channel of the filters. Its pixels have the output channels
// side by side: in the filters themselves for the input's gradient, and otherwise in their transpose.
func (p *streamedWinograd) listFilterTiles() {
	taps, planeRows := p.window.CountTaps(), ceilDiv(p.x.C, kernel.Lanes())*p.product.BlockWidth
	for plane := range p.planeCount {
		tap := plane * taps / p.planeCount
		for c := range p.x.C {
			row := tap*p.x.C + c
			if p.target == input { // backward from the last tap
				row = c*taps + taps - 1 - tap
			}
			p.filterTiles, p.filterRows = append(p.filterTiles, int32(row*p.y.C)), append(p.filterRows, int32((plane*planeRows+c)*kernel.Lanes()))
		}
	}
}

// transformFilters transforms weights to points or, for their gradient, back.
func (p *streamedWinograd) transformFilters(s *workspace, weights, points []float32) {
	tapStride := p.x.C * p.y.C
	if p.target == input {
		tapStride = -p.y.C
	}
	t := kernel.Transform{
		Basis: p.basis + kernel.Basis(filters), Back: p.target == filters, IsLine: p.isLine, N: p.y.C,
		Pixels: weights, Points: points, Scratch: s.d.take(kernel.TransformScratch), PixelAt: p.filterTiles, PointAt: p.filterRows,
		Rows: kernel.TileAxis{End: p.size, Stride: p.size * tapStride}, Columns: kernel.TileAxis{End: p.size, Stride: tapStride},
		Stride: p.filterLayout.point, VectorStride: p.filterLayout.vector, Lookahead: lineFloats,
	}
	t.Run()
}

// transformBlock runs t, whose data and direction are set, on a block's tiles of the input or of the result.
func (p *streamedWinograd) transformBlock(s *workspace, t *kernel.Transform, tensor role, b *tileBlock) {
	classes, layout := b.x, p.xLayout
	if t.N = p.x.C; tensor == result {
		classes, layout, t.N = b.y, p.yLayout, p.y.C
	}
	t.Basis, t.IsLine, t.Scratch = p.basis+kernel.Basis(tensor), p.isLine, s.d.take(kernel.TransformScratch)
	t.Stride, t.VectorStride = layout.point, layout.vector
	const lookaheadLines = 32 // whole tiles ahead along the row
	t.Lookahead = 4 * t.N * max(int(p.window.Dilation[2]), lookaheadLines*lineFloats/(p.points/2*t.N))
	for _, c := range classes {
		t.PixelAt, t.PointAt, t.Rows, t.Columns = c.pixelAt, c.pointAt, c.rows, c.columns
		t.Run()
	}
}

func (p *streamedWinograd) takeSpectra(s *workspace) (x, y []float32) {
	return s.a.take(p.points * p.xLayout.point), s.c.take(p.points * p.yLayout.point)
}

// multiplyPoints runs the matmul of a block at each point.
func (p *streamedWinograd) multiplyPoints(b *tileBlock, x, y, filters []float32) {
	k := p.product
	k.RowCount, k.StrideY, k.StrideF = b.rowCount, p.yLayout.vector, p.filterLayout.vector
	for point := range p.points {
		k.X, k.Y, k.F = x[point*p.xLayout.point:], y[point*p.yLayout.point:], filters[point*p.filterLayout.point:]
		k.Run()
	}
}

func (p *streamedWinograd) run(r *Runner) {
	a, filterLength := &r.args, p.window.CountTaps()*p.x.C
	if p.target == filters {
		a.truncate(filterLength*p.y.C, p.y.size(), p.x.size())
		(*streamedFilterGrad)(p).run(r)
		return
	}
	a.truncate(p.y.size(), p.x.size(), filterLength*p.y.C)
	weights, points := a.In[1], r.shared.take(p.filterSize)
	if p.target == result {
		weights = r.own.b.take(len(weights))
		kernel.Transpose(matrix(weights, p.y.C), matrix(a.In[1], filterLength), p.y.C, filterLength)
	}
	if p.x.C%p.product.BlockWidth != 0 { // some rows belong to no channel
		clear(points)
	}
	p.transformFilters(&r.own, weights, points)
	r.split(p, len(p.blocks), p.work)
}

func (p *streamedWinograd) part(r *Runner, s *workspace, i int) {
	a, b := &r.args, &p.blocks[i]
	x, y := p.takeSpectra(s)
	p.transformBlock(s, &kernel.Transform{Pixels: a.In[0], Points: x}, input, b)
	p.multiplyPoints(b, x, y, r.shared)
	p.transformBlock(s, &kernel.Transform{Back: true, Pixels: a.Out, Points: y, Epilogue: a.epilogue(0)}, result, b)
}

// streamedFilterGrad sums the gradient of the filters over each of a fixed number of ranges of blocks, and adds those up.
type streamedFilterGrad streamedWinograd

func (p *streamedFilterGrad) countRanges() int {
	const minBlocks, maxRanges = 16, 8
	return min(cmp.Or(len(p.blocks)/minBlocks, 1), maxRanges)
}

func (p *streamedFilterGrad) run(r *Runner) {
	a, size := &r.args, len(r.args.Out)
	sums, filterLength := r.shared.take(p.countRanges()*size), size/p.y.C
	r.split(p, p.countRanges(), p.work)
	kernel.Reduce(kernel.Add, p.countRanges()-1, size, matrix(sums, 0), matrix(sums[size:], size), none)
	gradient, e := r.own.b.take(size), a.epilogue(0)
	kernel.Transpose(matrix(gradient, filterLength), matrix(sums, p.y.C), filterLength, p.y.C)
	applyEpilogue(matrix(a.Out, 0), matrix(gradient, 0), 1, size, &e)
}

func (p *streamedFilterGrad) part(r *Runner, s *workspace, i int) {
	w, a, sums := (*streamedWinograd)(p), &r.args, s.b.take(p.filterSize)
	x, y := w.takeSpectra(s)
	clear(sums)
	first, count := splitRange(len(p.blocks), 1, p.countRanges(), i)
	for j := range count {
		b := &p.blocks[first+j]
		w.transformBlock(s, &kernel.Transform{Pixels: a.In[1], Points: x}, input, b)
		w.transformBlock(s, &kernel.Transform{Pixels: a.In[0], Points: y}, result, b)
		w.multiplyPoints(b, x, y, sums)
	}
	w.transformFilters(s, r.shared[i*len(a.Out):], sums)
}
