package primitive

import "github.com/starling/starling/internal/engine/ir"

// An image is the shape of a batch of N images with C channels. Dims is their depth, height and width.
type image struct {
	N    int
	Dims [ir.MaxSpatialRank]int
	C    int
}

func (m image) countPixels() int { return m.Dims[0] * m.Dims[1] * m.Dims[2] }
func (m image) imageSize() int   { return m.countPixels() * m.C }
func (m image) size() int        { return m.N * m.imageSize() }

// locate returns the offset of a pixel of the first image.
func (m image) locate(plane, row, column int) int {
	return ((plane*m.Dims[1]+row)*m.Dims[2] + column) * m.C
}

// A Geometry is a window that slides over the images x to give y, along three axes.
type Geometry struct {
	x, y   image
	window ir.Window
}

// NewGeometry returns the geometry of a window between images of the shapes x and y, with leading axes of length 1 in
// place of the spatial axes that they lack.
func NewGeometry(x, y ir.Shape, w ir.Window) Geometry {
	rank := int(x.Rank) - 2
	g := newPointwiseGeometry(int(x.Dims[0]), int(x.Dims[rank+1]), int(y.Dims[rank+1]))
	g.window.Groups = w.Groups
	for i := range rank {
		axis := ir.MaxSpatialRank - rank + i
		g.x.Dims[axis], g.y.Dims[axis] = int(x.Dims[1+i]), int(y.Dims[1+i])
		g.window.Size[axis], g.window.Stride[axis] = w.Size[i], w.Stride[i]
		g.window.Pad[axis], g.window.Dilation[axis] = w.Pad[i], w.Dilation[i]
	}
	return g
}

// newPointwiseGeometry returns the geometry of a dense layer: images of one pixel.
func newPointwiseGeometry(rowCount, in, out int) Geometry {
	pixel, ones := [...]int{1, 1, 1}, [...]int32{1, 1, 1}
	return Geometry{image{rowCount, pixel, in}, image{rowCount, pixel, out}, ir.Window{Size: ones, Stride: ones, Dilation: ones, Groups: 1}}
}

// swapImages returns the geometry from y to x, in which the gradient of the input is computed.
func (g *Geometry) swapImages() Geometry { return Geometry{g.y, g.x, g.window} }

func (g *Geometry) isDepthwise() bool {
	return g.window.Groups > 1 && g.x.C == int(g.window.Groups) && g.y.C == g.x.C
}
