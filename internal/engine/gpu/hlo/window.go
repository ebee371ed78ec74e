package hlo

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/internal/engine/ir"
)

// Images are [clients, n, ...pixels, channels], with one to three spatial axes. Their patches are
// [clients, n, ...positions, ...taps, channels]: the pixels under the window at each of its positions.

// A sliding is a window between images with the spatial lengths pixels and a result with the lengths positions.
type sliding struct {
	ir.Window
	pixels, positions []int
}

func newSliding(w ir.Window, images, result ir.Shape) sliding {
	return sliding{w, images.Ints()[1 : images.Rank-1], result.Ints()[1 : result.Rank-1]}
}

// tapAxis returns the first axis of patches that runs over taps. In images, it is that of the channels.
func (w sliding) tapAxis() int { return 2 + len(w.pixels) }

// list returns the entries of one of the window's arrays that are in use.
func (w sliding) list(values [ir.MaxSpatialRank]int32) []int {
	entries := make([]int, len(w.pixels))
	for i := range entries {
		entries[i] = int(values[i])
	}
	return entries
}

// formatPadding returns the padding attribute of a tensor with more axes before and after the spatial ones.
func (w sliding) formatPadding(before, after int) string {
	pairs := slices.Repeat([]string{list(0, 0)}, before+len(w.pixels)+after)
	for i, length := range w.pixels {
		pairs[before+i] = list(int(w.Pad[i]), w.PadEnd(i, length, w.positions[i]))
	}
	return fmt.Sprintf("dense<[%s]> : tensor<%dx2xi64>", strings.Join(pairs, ", "), len(pairs))
}

// tiles reports whether the windows follow each other along an axis without gap or overlap.
func (w sliding) tiles(i int) bool { return w.Stride[i] == w.Size[i] && w.Dilation[i] == 1 }

// unfold returns the patches of images, in which padding is fill.
func (b *builder) unfold(x, fill tensor, w sliding) tensor {
	isTiled := true
	for i, n := range w.positions {
		x, isTiled = b.pad(x, fill, 2+i, int(w.Pad[i]), w.Extent(i, n), 1), isTiled && w.tiles(i)
	}
	if isTiled {
		for i, n := range slices.Backward(w.positions) {
			x = b.move(b.reshape(x, replaceAxis(x.dims, 2+i, n, int(w.Size[i]))...), 3+i, w.tapAxis())
		}
		return x
	}
	// The compiler fuses one gather into a single pass, where slices would take one for each axis.
	imageCount, channelCount := x.dims[0]*x.dims[1], x.dims[w.tapAxis()]
	pixel := b.iota(0, imageCount)
	for i, n := range w.positions {
		position, tap := b.iota(1+i, n), b.iota(1+len(w.positions)+i, int(w.Size[i]))
		coordinate := b.add(b.mul(position, b.integer(int(w.Stride[i]))), b.mul(tap, b.integer(int(w.Dilation[i]))))
		pixel = b.add(b.mul(pixel, b.integer(x.dims[2+i])), coordinate)
	}
	patches := b.take(b.reshape(x, product(x.dims)/channelCount, channelCount), pixel)
	return b.reshape(patches, slices.Concat(x.dims[:2], patches.dims[1:])...)
}

// fold is the transpose of unfold: it adds patches up into images.
func (b *builder) fold(x tensor, w sliding) tensor {
	zero := b.float(0)
	for i, n := range w.pixels {
		axis, size, pad, dims := 2+i, int(w.Size[i]), int(w.Pad[i]), replaceAxis(x.dims, w.tapAxis())
		if w.tiles(i) {
			x = b.pad(b.reshape(b.move(x, w.tapAxis(), axis+1), replaceAxis(dims, axis, dims[axis]*size)...), zero, axis, -pad, n, 1)
			continue
		}
		paddedLength := max(w.Extent(i, w.positions[i]), pad+n)
		tap := func(j int) tensor {
			return b.pad(b.reshape(b.slice(x, w.tapAxis(), j, 1), dims...), zero, axis, j*int(w.Dilation[i]), paddedLength, int(w.Stride[i]))
		}
		sum := tap(0)
		for j := 1; j < size; j++ {
			sum = b.add(sum, tap(j))
		}
		x = b.slice(sum, axis, pad, n)
	}
	return x
}

// convolution lowers a convolution or one of its gradients, whose operands have the given shapes.
//
// They are batched matmuls with patches, which read and write the filters where they lie. A grouped convolution over
// all clients would need transposes, and may multiply one client's NaN by the zeros that pad its neighbors' filters.
// In the formulas, g runs over the convolution's own groups, p over the examples and the window's positions, o over a
// group's filters, and k over a filter's weights.
func (s *step) convolution(n *ir.Node, a, b tensor, aShape, bShape ir.Shape) tensor {
	w := newSliding(n.Window, aShape, n.Shape)
	switch n.Op {
	case ir.ConvFilterGrad, ir.ConvExampleGrad:
		w = newSliding(n.Window, bShape, aShape)
	case ir.ConvInputGrad:
		w = newSliding(n.Window, n.Shape, aShape)
	}
	groups, taps, last := int(w.Groups), w.CountTaps(), w.tapAxis()
	outputs := func(y tensor) tensor {
		return s.reshape(y, y.dims[0], product(y.dims[1:last]), groups, y.dims[last]/groups)
	}
	filters := func(f tensor) tensor { return s.reshape(f, f.dims[0], groups, f.dims[1]/groups, product(f.dims[2:])) }
	multiplyPerImage := func(y, x tensor) tensor {
		separateImages := func(t tensor) tensor {
			return s.reshape(t, replaceAxis(t.dims, 1, a.dims[1], t.dims[1]/a.dims[1])...)
		}
		return s.einsum("cnpgo,cnpgk->cngok", separateImages(y), separateImages(x))
	}

	var y tensor
	switch n.Op {
	case ir.Conv:
		if b.dims[0] == 1 {
			return s.convolve(a, b, w)
		}
		y = s.einsum("cpgk,cgok->cpgo", s.getPatches(a, aShape, w, false), filters(b))
	case ir.ConvFilterGrad:
		g, x := outputs(s.mask(a, aShape, 0, 1)), s.getPatches(b, bShape, w, true)
		// A small result gives a matmul few tiles to run in parallel. The images give it more, if their sums are cheap to store.
		if o, k := g.dims[3], x.dims[3]; 4*o*k <= product(w.positions)*(o+k) {
			y = s.sum(multiplyPerImage(g, x), 1)
		} else {
			y = s.einsum("cpgo,cpgk->cgok", g, x)
		}
	case ir.ConvExampleGrad:
		y = multiplyPerImage(outputs(a), s.getPatches(b, bShape, w, false))
	default:
		y = s.einsum("cpgo,cgok->cpgk", outputs(a), filters(b))
		y = s.move(s.reshape(y, replaceAxis(y.dims, 3, taps, b.dims[last])...), 2, 3)
		return s.fold(s.reshape(y, slices.Concat(y.dims[:1], a.dims[1:last], b.dims[2:last], []int{groups * b.dims[last]})...), w)
	}
	return s.reshape(y, s.dims(y.dims[0], n.Shape)...)
}

// maxCachedPatchBytes bounds a client's patches that the forward pass caches for the filter gradient. Larger ones would take
// several times the memory of the activations, so they are gathered again.
const maxCachedPatchBytes = 16 << 20

type patchesKey struct {
	images        string // the tensor's name
	window        ir.Window
	positionCount int
}

// getPatches returns the patches of images with the given shape, as [clients, p, g, k]. If isSummed, those of the batch's
// padding are zeros.
func (s *step) getPatches(images tensor, shape ir.Shape, w sliding, isSummed bool) tensor {
	key := patchesKey{images.name, w.Window, product(w.positions)}
	if patches, isCached := s.cachedPatches[key]; isCached {
		return patches
	}
	groups, taps, depth := int(w.Groups), w.CountTaps(), images.dims[w.tapAxis()]/int(w.Groups)
	p := images.dims[1] * key.positionCount
	isCached := bytesOf([]int{p, taps, groups, depth}) <= maxCachedPatchBytes
	if isCached || isSummed { // the compiler would merge two gathers that are both masked
		images = s.mask(images, shape, 0, 1)
	}
	c := images.dims[0]
	patches := s.reshape(s.unfold(images, s.float(0), w), c, p, taps, groups, depth)
	if patches = s.reshape(s.move(patches, 3, 2), c, p, groups, taps*depth); isCached {
		s.cachedPatches[key] = patches
	}
	return patches
}

// convolve runs the images of all clients, which share the filters f, as one batch.
func (b *builder) convolve(x, f tensor, w sliding) tensor {
	images := b.reshape(x, replaceAxis(x.dims[1:], 0, x.dims[0]*x.dims[1])...)
	attrs := fmt.Sprintf("{dimension_numbers = #stablehlo.conv<[b, %s, f]x[o, %[1]s, i]->[b, %[1]s, f]>, window_strides = %s, "+
		"padding = %s, rhs_dilation = %s, feature_group_count = %d : i64, batch_group_count = 1 : i64, %s}",
		strings.Trim(list(sequence(len(w.pixels))...), "[]"), array(w.list(w.Stride)...), w.formatPadding(0, 0),
		array(w.list(w.Dilation)...), w.Groups, b.precisionConfig())
	y := b.op("convolution", attrs, f32, slices.Concat(images.dims[:1], w.positions, f.dims[1:2]), images, b.reshape(f, f.dims[1:]...))
	return b.reshape(y, slices.Concat(x.dims[:2], y.dims[1:])...)
}

// pooling lowers a pool, a resampling or a gradient of one.
func (s *step) pooling(n *ir.Node, a, x tensor) tensor {
	if n.Op == ir.Resample || n.Op == ir.ResampleGrad {
		return s.resample(a, 1+int(n.Axis), n.MatrixOf(n.Op, a.dims[1+n.Axis], int(n.Shape.Dims[n.Axis])))
	}
	w := newSliding(n.Window, s.nodes[n.In[0]].Shape, n.Shape)
	if n.Op == ir.MaxPoolGrad || n.Op == ir.AvgPoolGrad {
		w.pixels, w.positions = w.positions, w.pixels
	}
	area, last := s.float(float64(w.CountTaps())), w.tapAxis()
	perTap := func(t tensor) tensor {
		return s.reshape(t, slices.Insert(slices.Clone(t.dims), last, slices.Repeat([]int{1}, len(w.pixels))...)...)
	}
	switch n.Op {
	case ir.MaxPool:
		return s.pool("maximum", a, s.float(math.Inf(-1)), w)
	case ir.AvgPool:
		return s.apply("divide", s.pool("add", a, s.float(0), w), area)
	case ir.AvgPoolGrad:
		return s.fold(s.broadcast(perTap(s.apply("divide", a, area)), slices.Insert(slices.Clone(a.dims), last, w.list(w.Size)...)...), w)
	}
	// Unlike select_and_scatter, this needs no atomic sums. It must not compare x with the pool's result, which may be rounded differently.
	noPixel := s.integer(math.MaxInt32)
	pixels := s.unfold(s.reshape(s.iota(0, product(w.pixels)), slices.Concat([]int{1, 1}, w.pixels, []int{1})...), noPixel, w)
	x = s.unfold(x, s.float(math.Inf(-1)), w)
	argmax := s.findArgmax(x, pixels, noPixel, sequence(x.rank() - 1)[last:]...)
	return s.fold(s.maskWith(s.compare("EQ", pixels, argmax), perTap(a)), w)
}

func (b *builder) pool(op string, x, identity tensor, w sliding) tensor {
	format := func(values [ir.MaxSpatialRank]int32) string {
		return array(slices.Concat([]int{1, 1}, w.list(values), []int{1})...)
	}
	attrs := fmt.Sprintf(" {window_dimensions = %s, window_strides = %s, window_dilations = %s, padding = %s}",
		format(w.Size), format(w.Stride), format(w.Dilation), w.formatPadding(2, 1))
	return b.op("reduce_window", combiner(op, f32)+attrs, f32, slices.Concat(x.dims[:2], w.positions, x.dims[w.tapAxis():]), x, identity)
}

// resample multiplies an axis of x by a table. It gathers the terms of each sum, so that a gradient needs no atomic sums.
func (b *builder) resample(x tensor, axis int, table ir.ResamplingTable) tensor {
	newVector := func(elem, literal string) tensor {
		t := b.newTensor(elem, []int{len(table.Indices)}, nil)
		return b.write(t, "constant", fmt.Sprintf("{value = dense<%s> : %s}", literal, t.typ()))
	}
	attrs := fmt.Sprintf("{dimension_numbers = #stablehlo.gather<offset_dims = %s, collapsed_slice_dims = [%d], "+
		"start_index_map = [%[2]d], index_vector_dim = 1>, slice_sizes = %s}",
		list(replaceAxis(sequence(x.rank()), axis)...), axis, array(replaceAxis(x.dims, axis, 1)...))
	terms := b.op("gather", attrs, f32, replaceAxis(x.dims, axis, len(table.Indices)), x, newVector(i32, list(table.Indices...)))

	literals := make([]string, len(table.Weights))
	for i, weight := range table.Weights {
		literals[i] = fmt.Sprintf("0x%08X", math.Float32bits(weight))
	}
	weights := b.reshape(newVector(f32, "["+strings.Join(literals, ", ")+"]"), append(slices.Repeat([]int{1}, axis), len(literals))...)
	terms = b.maskWith(b.compare("NE", weights, b.float(0)), b.mul(terms, weights))
	length := len(table.Indices) / table.Width
	sums := b.sum(b.reshape(terms, replaceAxis(x.dims, axis, length, table.Width)...), axis+1)
	return b.reshape(sums, replaceAxis(x.dims, axis, length)...)
}
