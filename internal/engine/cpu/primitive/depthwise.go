package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// AvgPool plans average pooling.
func AvgPool(g Geometry) Plan { return newDepthwise(g, byPosition).withAveraging() }

// AvgPoolGrad plans the gradient of [AvgPool].
func AvgPoolGrad(g Geometry) Plan { return newDepthwise(g.swapImages(), byInputPixel).withAveraging() }

// A depthwise plan is a convolution whose channels do not mix, its input gradient, or average pooling.
// It needs filters as [taps, channels].
type depthwise struct {
	windowLayout
	tapW    [][]int32 // for each class, the offset of each tap in the filters
	average []float32 // the one row of filters that all taps share, if they are not an operand
}

// depthwisePixels is the number of pixels in one kernel call, which passes over them once for each span of channels.
const depthwisePixels = 48

func newDepthwise(g Geometry, sort grouping) *depthwise {
	const floats = 1 << 15 // of y in a block: enough for the classes at the corners of small images to fill a tile
	p := &depthwise{windowLayout: newWindowLayout(g, floats/max(g.x.C, 1), sort)}
	for _, c := range p.classes {
		var table []int32
		for _, tap := range c.tap {
			table = append(table, int32(tap*g.x.C))
		}
		p.tapW = append(p.tapW, table)
	}
	return p
}

func (p *depthwise) withAveraging() *depthwise {
	p.average = make([]float32, p.x.C)
	kernel.Fill(p.average, 1/float32(p.taps))
	for _, table := range p.tapW {
		clear(table)
	}
	return p
}

func (p *depthwise) run(r *Runner) {
	a := &r.args
	a.truncate(p.y.size(), p.x.size())
	if p.average == nil {
		kernel.Transpose(matrix(r.shared.take(p.taps*p.x.C), p.x.C), matrix(a.In[1], p.taps), p.x.C, p.taps)
	}
	p.fillEmptyWindows(a)
	r.split(p, p.blocks(), p.estimateChannelwiseWork())
}

func (p *depthwise) part(r *Runner, _ *workspace, block int) {
	a := &r.args
	x, y := p.origin(block)
	t := kernel.ChannelTile{A: a.In[0][x:], B: p.average, C: a.Out[y:], N: p.x.C, Epilogue: a.epilogue(0)}
	if t.B == nil {
		t.B = r.shared
	}
	for c := range p.classes {
		pixelX, pixelY := p.pixels(&p.classes[c], block)
		t.ColA, t.RowB = p.classes[c].tapX, p.tapW[c]
		for i := 0; i < len(pixelX); i += depthwisePixels {
			t.RowA, t.RowC = pixelX[i:min(i+depthwisePixels, len(pixelX))], pixelY[i:]
			t.Run()
		}
	}
}

// depthwiseFilterGrad runs the same kernel with the roles of pixels and taps exchanged.
type depthwiseFilterGrad struct{ *depthwise }

func (p depthwiseFilterGrad) run(r *Runner) {
	r.args.truncate(p.taps*p.x.C, p.y.size(), p.x.size())
	work := p.estimateChannelwiseWork()
	r.split(p, r.divide(p.x.C/kernel.TileWidth(), work), work)
}

func (p depthwiseFilterGrad) part(r *Runner, s *workspace, i int) {
	a := &r.args
	first, n := splitRange(p.x.C, kernel.TileWidth(), r.pieces, i)
	t := kernel.ChannelTile{C: s.b.take(len(a.Out)), N: n, Epilogue: kernel.Epilogue{Accumulate: true, Alpha: 1}}
	clear(t.C)
	for block := range p.blocks() {
		x, y := p.origin(block)
		for c := range p.classes {
			pixelX, pixelY := p.pixels(&p.classes[c], block)
			t.A, t.B, t.RowA, t.RowC = a.In[1][x+first:], a.In[0][y+first:], p.classes[c].tapX, p.tapW[c]
			for k := 0; k < len(pixelX); k += depthwisePixels {
				t.ColA, t.RowB = pixelX[k:min(k+depthwisePixels, len(pixelX))], pixelY[k:]
				t.Run()
			}
		}
	}
	sums, e := s.a.take(n*p.taps), a.epilogue(0)
	kernel.Transpose(matrix(sums, p.taps), matrix(t.C, p.x.C), p.taps, n)
	applyEpilogue(matrix(a.Out[first*p.taps:], 0), matrix(sums, 0), 1, n*p.taps, &e)
}
