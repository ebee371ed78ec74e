package primitive

import (
	"math"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// MaxPool plans max pooling.
func MaxPool(g Geometry) Plan { return newMaxPool(g, false) }

// MaxPoolGrad plans the gradient of [MaxPool].
func MaxPoolGrad(g Geometry) Plan { return newMaxPool(g, true) }

type maxPool struct {
	windowLayout
	isGradient bool
}

func newMaxPool(g Geometry, isGradient bool) *maxPool {
	const floats = 4096 // of y in a block, so that x is still in the L1 and L2 caches after it is cleared
	return &maxPool{newWindowLayout(g, floats/max(g.x.C, 1), byPosition), isGradient}
}

func (p *maxPool) run(r *Runner) {
	if x, y := p.x.size(), p.y.size(); p.isGradient {
		r.args.truncate(x, y, x, y)
	} else {
		r.args.truncate(y, x)
	}
	r.split(p, p.blocks(), p.estimateChannelwiseWork())
}

func (p *maxPool) part(r *Runner, _ *workspace, block int) {
	a := &r.args
	x0, y0 := p.origin(block)
	x1, y1 := p.origin(block + 1)
	x := func(all []float32) []float32 { return all[x0:min(x1, len(all))] }
	y := func(all []float32) []float32 { return all[y0:min(y1, len(all))] }
	k := kernel.MaxPooling{IsGradient: p.isGradient, N: p.x.C}
	if p.isGradient {
		k.DX, k.DY, k.X, k.Y = x(a.Out), y(a.In[0]), x(a.In[1]), y(a.In[2])
		clear(k.DX)
	} else if k.X, k.Y = x(a.In[0]), y(a.Out); p.hasEmptyWindow {
		kernel.Fill(k.Y, float32(math.Inf(-1)))
	}
	for i := range p.classes {
		k.PixelX, k.PixelY = p.pixels(&p.classes[i], block)
		k.TapX = p.classes[i].tapX
		k.Run()
	}
}
