package data

import (
	"math"
	"slices"
	"sync"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

const maxResizedElements = 1 << 26

// findImageShape returns the recipe's input shape as [channels, height, width], for the option with the given key.
func (l *loader) findImageShape(key string) ([]int, error) {
	switch shape := l.recipe.GetResizedShape(); {
	case l.req.Tokens || len(shape) < 2 || len(shape) > 3:
		return nil, newKeyError(key, "needs images of shape [channels, height, width] or [height, width], but an example has shape %v; set data.shape", shape)
	case len(shape) == 2:
		return []int{1, shape[0], shape[1]}, nil
	case l.channelAxis != "first":
		return nil, newKeyError(key, "needs images of shape [channels, height, width], but an example has shape %v; "+
			"if its channels are first, set data.channel_axis: first", shape)
	default:
		return shape, nil
	}
}

// checkAlignment rejects a spatial transform of images of the given shape that cannot be applied to their labels, or that
// would misalign another input.
func (l *loader) checkAlignment(key string, shape []int) error {
	if label := l.recipe.GetResizedLabelShape(); reader.IsGrid(label) && !dataset.IsAligned(label, shape) {
		return newKeyError(key, "would move the images but not their labels, whose shape %v does not match %v", label, shape)
	}
	for _, input := range l.recipe.Inputs {
		if dataset.IsAligned(input.Shape, l.recipe.Shape) {
			return newKeyError(key, "would move x but not the input %q, of shape %v; store that as further channels of x", input.Name, input.Shape)
		}
	}
	return nil
}

// fitResize validates data.resize and records it in the recipe.
func (l *loader) fitResize() error {
	if l.Resize == nil {
		return nil
	}
	from, err := l.findImageShape("resize")
	if err != nil {
		return err
	}
	to := slices.Concat(from[:3-len(l.Resize)], l.Resize)
	if from[0] != 1 && from[0] != to[0] {
		return newKeyError("resize", "is %v, but the images have shape %v; only a single channel can be repeated", to, from)
	} else if float64(to[0])*float64(to[1])*float64(to[2]) > maxResizedElements {
		return newKeyError("resize", "is %v, over the limit of %d elements", to, maxResizedElements)
	}
	if !slices.Equal(from[1:], to[1:]) {
		err = l.checkAlignment("resize", from)
	}
	l.recipe.Resize, l.channelAxis = to, "first"
	return err
}

// A resizer resizes images by antialiased bilinear interpolation, as Pillow does, and masks by nearest-neighbor sampling.
type resizer struct {
	from, to      []int // [channels, height, width]
	rows, columns []filter
	hasMask       bool
	byteFilter    string    // if not empty, 8-bit images are resized by [reader.Resample]
	scratch       sync.Pool // of *[]float32
}

// A filter holds the weights of consecutive source elements for one output element.
type filter struct {
	start   int
	weights []float32
}

func newResizer(r *Recipe, labelCount int) *resizer {
	from := slices.Concat([]int{1}[:3-len(r.Shape)], r.Shape)
	z := &resizer{from: from, to: r.Resize, byteFilter: r.Filter, hasMask: dataset.IsAligned(r.Labels.Shape, from)}
	z.rows, z.columns = newFilters(from[1], z.to[1]), newFilters(from[2], z.to[2])
	z.scratch.New = func() any { return new(make([]float32, max(dataset.CountElements(from)+from[2], labelCount))) }
	return z
}

func newFilters(sourceLength, length int) []filter {
	scale, filters := float64(sourceLength)/float64(length), make([]filter, length)
	for i := range filters {
		center, radius := float64((float64(i)+0.5)*scale), max(scale, 1)
		f, total := filter{start: max(int(center-radius+0.5), 0)}, float32(0)
		for j := f.start; j < min(int(center+radius+0.5), sourceLength); j++ {
			weight := float32(max(0, 1-math.Abs(float64(j)+0.5-center)/radius))
			f.weights, total = append(f.weights, weight), total+weight
		}
		for j := range f.weights {
			f.weights[j] /= total
		}
		filters[i] = f
	}
	return filters
}

// read reads a row of the store, resized but not scaled.
func (z *resizer) read(s *store, row int, image, label []float32) {
	scratch := z.scratch.Get().(*[]float32)
	defer z.scratch.Put(scratch)
	if p, i := s.resolveRow(row); z.byteFilter != "" && p.Bytes != nil {
		pixels := reader.Resample(p.Bytes[i*p.width:][:p.width], z.from[1:], z.to[1:], z.byteFilter)
		for channels := range slices.Chunk(image, len(pixels)) {
			decodeBytes(channels, pixels, p.lookupTables)
		}
	} else {
		s.readInput(row, (*scratch)[:s.width])
		z.resizeImage(image, (*scratch)[:s.width], (*scratch)[s.width:][:z.from[2]])
	}
	if !z.hasMask {
		s.readLabel(row, label)
		return
	}
	s.readLabel(row, (*scratch)[:s.targets])
	for i := range len(label) / z.to[2] {
		sourceRow := i/z.to[1]*z.from[1] + reader.FindNearest(i%z.to[1], z.to[1], z.from[1])
		for j := range z.to[2] {
			label[i*z.to[2]+j] = (*scratch)[sourceRow*z.from[2]+reader.FindNearest(j, z.to[2], z.from[2])]
		}
	}
}

// resizeImage filters each output row vertically into line, and then horizontally. Converting each product prevents
// fused multiply-adds, which would round differently on some CPUs.
func (z *resizer) resizeImage(dst, src, line []float32) {
	out := dst
	for plane := range slices.Chunk(src, z.from[1]*z.from[2]) {
		for _, vertical := range z.rows {
			clear(line)
			for k, weight := range vertical.weights {
				for j, v := range plane[(vertical.start+k)*len(line):][:len(line)] {
					line[j] += float32(weight * v)
				}
			}
			for j, horizontal := range z.columns {
				var sum float32
				for k, weight := range horizontal.weights {
					sum += float32(weight * line[horizontal.start+k])
				}
				out[j] = sum
			}
			out = out[len(z.columns):]
		}
	}
	for len(out) > 0 { // the repeated channels
		out = out[copy(out, dst[:z.to[1]*z.to[2]]):]
	}
}
