package primitive

import "slices"

// A windowLayout lists the positions of a window over a block of images x, to give y. Every block uses the same tables.
// Pixels are sorted into classes by which taps overlap the image, so that no work is spent on padding.
type windowLayout struct {
	Geometry
	taps           int // in a whole window
	block          int // images
	classes        []class
	hasEmptyWindow bool // sorted by position, some window covers only padding
}

type class struct {
	pixelX, pixelY []int32 // image after image; in x, the offset of the first tap that overlaps the image
	tapX           []int32 // relative to pixelX
	tap            []int   // its number in the window
}

// A positionRange is adjacent positions along one axis, and adjacent taps that overlap the image at all of them.
type positionRange struct{ first, last, firstTap, lastTap int }

// An axisClass is the positions along one axis at which the same taps overlap the image.
type axisClass struct {
	positions, sources []int // a source is the coordinate in x of a position's first tap
	taps, tapOffsets   []int // an offset is a coordinate relative to the source
}

// A grouping lists each valid pair of a position and a tap along one axis, in as few classes as possible.
type grouping func(g *Geometry, axis int) []axisClass

// byPosition puts each position in one class.
func byPosition(g *Geometry, axis int) (classes []axisClass) {
	w := &g.window
	for _, r := range listValidRanges(g.y.Dims[axis], int(w.Size[axis]), int(w.Stride[axis]), int(w.Dilation[axis]), int(w.Pad[axis]), g.x.Dims[axis]) {
		classes = append(classes, g.newAxisClass(axis, r))
	}
	return classes
}

// byTap puts each tap in one class.
func byTap(g *Geometry, axis int) (classes []axisClass) {
	w := &g.window
	for _, r := range listValidRanges(int(w.Size[axis]), g.y.Dims[axis], int(w.Dilation[axis]), int(w.Stride[axis]), int(w.Pad[axis]), g.x.Dims[axis]) {
		classes = append(classes, g.newAxisClass(axis, positionRange{r.firstTap, r.lastTap, r.first, r.last}))
	}
	return classes
}

func (g *Geometry) newAxisClass(axis int, r positionRange) (c axisClass) {
	stride, dilation := int(g.window.Stride[axis]), int(g.window.Dilation[axis])
	for position := r.first; position <= r.last; position++ {
		c.positions, c.sources = append(c.positions, position), append(c.sources, position*stride-int(g.window.Pad[axis])+r.firstTap*dilation)
	}
	for tap := r.firstTap; tap <= r.lastTap; tap++ {
		c.taps, c.tapOffsets = append(c.taps, tap), append(c.tapOffsets, (tap-r.firstTap)*dilation)
	}
	return c
}

// byInputPixel is [byPosition] for the gradient of the input, which gathers from the windows that cover each of its
// pixels. The geometry is from [Geometry.swapImages].
func byInputPixel(g *Geometry, axis int) (classes []axisClass) {
	stride, dilation := int(g.window.Stride[axis]), int(g.window.Dilation[axis])
	var taps []int
	for pixel := range g.y.Dims[axis] {
		getWindowStart := func(tap int) int { return pixel + int(g.window.Pad[axis]) - tap*dilation }
		taps = taps[:0]
		for tap := int(g.window.Size[axis]) - 1; tap >= 0; tap-- {
			if start := getWindowStart(tap); start >= 0 && start%stride == 0 && start/stride < g.x.Dims[axis] {
				taps = append(taps, tap)
			}
		}
		if len(taps) == 0 {
			continue
		}
		i := slices.IndexFunc(classes, func(c axisClass) bool { return slices.Equal(c.taps, taps) })
		if i < 0 {
			i, classes = len(classes), append(classes, axisClass{taps: slices.Clone(taps)})
			for _, tap := range taps {
				classes[i].tapOffsets = append(classes[i].tapOffsets, (taps[0]-tap)*dilation/stride)
			}
		}
		classes[i].positions, classes[i].sources = append(classes[i].positions, pixel), append(classes[i].sources, getWindowStart(taps[0])/stride)
	}
	return classes
}

func listValidRanges(positions, taps, stride, dilation, pad, length int) (list []positionRange) {
	for p := range positions {
		start := p*stride - pad
		s := positionRange{p, p, ceilDiv(max(-start, 0), dilation), min(taps, ceilDiv(max(length-start, 0), dilation)) - 1}
		switch n := len(list) - 1; {
		case s.firstTap > s.lastTap:
		case n >= 0 && list[n].last == p-1 && list[n].firstTap == s.firstTap && list[n].lastTap == s.lastTap:
			list[n].last = p
		default:
			list = append(list, s)
		}
	}
	return list
}

// newWindowLayout plans blocks of about the given number of pixels of y, or single images.
func newWindowLayout(g Geometry, pixels int, sort grouping) windowLayout {
	s := windowLayout{Geometry: g, taps: g.window.CountTaps(), block: balancedBlockSize(g.x.N, pixels/max(g.y.countPixels(), 1)), hasEmptyWindow: true}
	if g.x.size() == 0 || g.y.size() == 0 {
		return s
	}
	listed := 0
	for _, planes := range sort(&g, 0) {
		for _, rows := range sort(&g, 1) {
			for _, columns := range sort(&g, 2) {
				c := s.newClass(planes, rows, columns)
				s.classes, listed = append(s.classes, c), listed+len(c.pixelY)
			}
		}
	}
	s.hasEmptyWindow = listed < s.block*g.y.countPixels()
	return s
}

func (s *windowLayout) newClass(planes, rows, columns axisClass) (c class) {
	count := s.block * len(planes.positions) * len(rows.positions) * len(columns.positions)
	c.pixelX, c.pixelY = make([]int32, 0, count), make([]int32, 0, count)
	for n := range s.block {
		for i, plane := range planes.positions {
			for j, row := range rows.positions {
				x, y := n*s.x.imageSize()+s.x.locate(planes.sources[i], rows.sources[j], 0), n*s.y.imageSize()+s.y.locate(plane, row, 0)
				for k, column := range columns.positions {
					c.pixelX, c.pixelY = append(c.pixelX, int32(x+columns.sources[k]*s.x.C)), append(c.pixelY, int32(y+column*s.y.C))
				}
			}
		}
	}
	for i, plane := range planes.taps {
		for j, row := range rows.taps {
			for k, column := range columns.taps {
				c.tapX = append(c.tapX, int32(s.x.locate(planes.tapOffsets[i], rows.tapOffsets[j], columns.tapOffsets[k])))
				c.tap = append(c.tap, (plane*int(s.window.Size[1])+row)*int(s.window.Size[2])+column)
			}
		}
	}
	return c
}

// fillEmptyWindows gives the result its value where a window covers only padding, since no class lists those pixels.
func (s *windowLayout) fillEmptyWindows(a *Args) {
	if s.hasEmptyWindow && !a.Accumulate {
		clear(a.Out)
		a.finish(s.y.C)
	}
}

// estimateChannelwiseWork returns the cost of pooling or a depthwise convolution in multiplications of a matmul, of
// which a tap costs several.
func (s *windowLayout) estimateChannelwiseWork() int { return 4 * s.y.size() * s.taps }

func (s *windowLayout) blocks() int { return ceilDiv(s.x.N, s.block) }

// origin returns where a block starts in x and in y.
func (s *windowLayout) origin(block int) (x, y int) {
	return block * s.block * s.x.imageSize(), block * s.block * s.y.imageSize()
}

// pixels returns a class's tables for a block, of which the last may be short.
func (s *windowLayout) pixels(c *class, block int) (x, y []int32) {
	n := len(c.pixelX)
	if images := s.x.N - block*s.block; images < s.block {
		n = n / s.block * images
	}
	return c.pixelX[:n], c.pixelY[:n]
}
