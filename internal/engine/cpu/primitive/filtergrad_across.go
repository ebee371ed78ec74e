package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// filterGradAcross is the gradient of filters with few channels. It vectorizes over filters, and so reads the image and
// the gradient in place. Only the small result is transposed.
type filterGradAcross struct {
	conv
	stride     int       // of the sums, which have a row for each weight of a filter
	rowA, rowC [][]int32 // for each class
}

// directFilterGrad chooses between [filterGradAcross] and copying out thin windows (im2col), by their estimated cycles for each pixel.
func directFilterGrad(c conv) Plan {
	general := newFilterGrad(c)
	if !c.thin() || c.work == 0 {
		return general
	}
	vectors := func(n int) float64 { return float64(ceilDiv(n, kernel.Lanes())) }
	weights, out := float64(c.filter()), float64(c.out)
	inPlace := weights * max(vectors(c.out)/2, 0.6)
	copying := weights/4 + 0.7*out
	if inPlace > copying+out*vectors(c.filter())/2 {
		return general
	}
	entries := out * max(0.6*vectors(c.filter()), 4)
	return densityDispatch{general, newFilterGradAcross(c), c.size.y, min((inPlace-copying)/entries, maxSparseDensity)}
}

func newFilterGradAcross(c conv) *filterGradAcross {
	p := &filterGradAcross{conv: c, stride: pitch(c.out)}
	for _, runs := range c.runs {
		var rowA, rowC []int32
		for _, r := range runs {
			for i := range r.n {
				rowA, rowC = append(rowA, int32(r.x+i)), append(rowC, int32((r.f+i)*p.stride))
			}
		}
		p.rowA, p.rowC = append(p.rowA, rowA), append(p.rowC, rowC)
	}
	return p
}

func (p *filterGradAcross) run(r *Runner) {
	r.args.truncate(p.size.f, p.size.y, p.size.x)
	r.first = r.args.begin(true)
	r.split(p, p.groups*r.divide(p.out/kernel.Lanes(), p.work), p.work)
}

func (p *filterGradAcross) part(r *Runner, s *workspace, i int) {
	a, group, size := &r.args, i/r.pieces, p.filter()
	first, n := splitRange(p.out, kernel.Lanes(), r.pieces, i%r.pieces)
	t := kernel.Tile{C: s.c.take(size * p.stride), N: n, Epilogue: kernel.Epilogue{Accumulate: true, Alpha: 1}}
	clear(t.C)
	for block := range p.blocks() {
		at := p.start(group, block)
		t.A, t.B = a.In[1][at.x:], a.In[0][at.y+first:]
		for c := range p.classes {
			t.RowA, t.RowC = p.rowA[c], p.rowC[c]
			pixelX, pixelY := p.pixels(&p.classes[c], block)
			for k := 0; k < len(pixelX); k += denseDepth {
				t.ColA, t.RowB = pixelX[k:min(k+denseDepth, len(pixelX))], pixelY[k:]
				t.Run()
			}
		}
	}
	sums := matrix(s.a.take(n*size), size)
	kernel.Transpose(sums, matrix(t.C, p.stride), size, n)
	applyEpilogue(matrix(a.Out[p.start(group, 0).f+first*size:], size), sums, n, size, &r.first)
}
