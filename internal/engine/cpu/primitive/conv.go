package primitive

import (
	"math"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// Conv plans a convolution.
func Conv(g Geometry) Plan {
	if g.isDepthwise() {
		return newDepthwise(g, byPosition)
	}
	c := newConv(g, forwardPixels, byPosition)
	if fast, work := chooseWinograd(g, result); work < c.work {
		return fast
	}
	return newForward(c)
}

// ConvInputGrad plans the gradient of [Conv] with respect to the images.
func ConvInputGrad(g Geometry) Plan {
	if g.isDepthwise() {
		return newDepthwise(g.swapImages(), byInputPixel)
	}
	pixels := gradientPixels
	if g.x.C/int(g.window.Groups) < wideChannels {
		pixels /= 4 // workers can then share only the images
	}
	c := newConv(g, pixels, byPosition)
	fast, work := chooseWinograd(g, input)
	if work >= c.work && c.in >= kernel.Lanes() && g.y.N*g.y.countPixels() >= gradientPixels {
		fast, work = newGatheredInputGrad(g), c.work*3/4
	}
	return dispatchByDensity(newInputGrad(c), &c, fast, work)
}

// ConvFilterGrad plans the gradient of [Conv] with respect to the filters.
func ConvFilterGrad(g Geometry) Plan {
	if g.isDepthwise() {
		return depthwiseFilterGrad{newDepthwise(g, byPosition)}
	}
	sort := byPosition
	if g.x.C/int(g.window.Groups) >= 64 {
		sort = byTap // the filters are then passed over once, and the gradient once for each tap
	}
	c := newConv(g, gradientPixels, sort)
	fast, work := chooseWinograd(g, filters)
	return dispatchByDensity(directFilterGrad(c), &c, fast, work)
}

// chooseWinograd returns the better Winograd plan of a tensor, and the time it takes in multiplications of a direct
// convolution. That is math.MaxInt if the method does not apply.
func chooseWinograd(g Geometry, target role) (p Plan, work int) {
	byPanel := newWinograd(g, target)
	if byPanel == nil || len(byPanel.blocks) > 1 {
		if streamed := newStreamedWinograd(g, target); streamed != nil && (byPanel == nil || streamed.filterSize <= maxCachedSpectrum) {
			return streamed, streamed.work
		}
	}
	if byPanel == nil {
		return nil, math.MaxInt
	}
	return byPanel, byPanel.work
}

// A densityDispatch computes a gradient by the direct, sparse method below a density, and otherwise by the fast one.
type densityDispatch struct {
	direct, fast Plan
	size         int     // of the gradient
	breakEven    float64 // its density
}

func dispatchByDensity(direct Plan, c *conv, fast Plan, fastWork int) Plan {
	if fastWork >= c.work {
		return direct
	}
	return densityDispatch{direct, fast, c.size.y, maxSparseDensity * float64(fastWork) / float64(c.work)}
}

func (p densityDispatch) run(r *Runner) {
	if density(r.args.In[0][:p.size]) < p.breakEven {
		p.direct.run(r)
	} else {
		p.fast.run(r)
	}
}

// The pixels in a block of images: enough to amortize rearranging the filters, few enough to stay in cache.
const (
	forwardPixels  = 1024
	gradientPixels = 640
)

// A conv is the geometry that a convolution and its gradients share. Each group is a separate matmul.
type conv struct {
	windowLayout
	groups  int
	in, out int     // channels of one group
	next    offsets // from one group to the next
	size    offsets
	runs    [][]run // for each class
	work    int     // multiplications
}

// offsets holds an offset, or a size, in each of input, result and filters.
type offsets struct{ x, y, f int }

// A run is n adjacent floats of a window that are also adjacent in a filter.
type run struct{ x, f, n int }

func newConv(g Geometry, pixels int, sort grouping) conv {
	groups, out := int(g.window.Groups), g.y.C
	c := conv{windowLayout: newWindowLayout(g, pixels, sort), groups: groups, in: g.x.C / groups, out: out / groups}
	c.next = offsets{c.in, c.out, c.out * c.filter()}
	c.size = offsets{g.x.size(), c.y.size(), out * c.filter()}
	for _, class := range c.classes {
		var runs []run
		for i, tap := range class.tap {
			r := run{int(class.tapX[i]), tap * c.in, c.in}
			if n := len(runs) - 1; n >= 0 && c.in < wideChannels && runs[n].x+runs[n].n == r.x && runs[n].f+runs[n].n == r.f {
				runs[n].n += r.n
			} else {
				runs = append(runs, r)
			}
		}
		c.runs = append(c.runs, runs)
		c.work += len(class.pixelX) / c.block * g.x.N * len(class.tap) * c.in * out
	}
	return c
}

// wideChannels is the number of channels from which each tap is a run of its own, which workers can share.
const wideChannels = 128

// thin reports whether a window's runs are too short to fill vectors.
func (c *conv) thin() bool { return c.taps > 1 && c.in < 16 }

// filter returns the size of one filter.
func (c *conv) filter() int { return c.taps * c.in }

// start returns where a group's block starts.
func (c *conv) start(group, block int) offsets {
	x, y := c.origin(block)
	return offsets{x + group*c.next.x, y + group*c.next.y, group * c.next.f}
}
