package onnx

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
)

func init() {
	operators["Identity"] = func(n node) *value { return n.in(0) }
	operators["Reshape"] = node.reshapeTo
	operators["Flatten"] = func(n node) *value {
		x := n.in(0)
		axis := clampIndex(attr(n, "axis", 1), 0, x.rank(), x.rank())
		return n.reshape(x, []int{countElements(x.shape[:axis]), countElements(x.shape[axis:])})
	}
	operators["Squeeze"] = func(n node) *value {
		if axes := n.intList(1, "axes"); axes != nil {
			return n.squeeze(n.in(0), axes...)
		}
		return n.reshape(n.in(0), withoutOnes(n.in(0).shape))
	}
	operators["Unsqueeze"] = func(n node) *value { return n.unsqueeze(n.in(0), n.intList(1, "axes")...) }
	operators["Transpose"] = func(n node) *value {
		reversed := indexRange(n.in(0).rank())
		slices.Reverse(reversed)
		return n.transpose(n.in(0), attr(n, "perm", reversed)...)
	}
	operators["Expand"] = func(n node) *value { return n.expand(n.in(0), n.in(1).ints()) }
	operators["Concat"] = func(n node) *value {
		// PyTorch ignores an empty vector, such as an empty cache, whatever the rank of the other operands.
		parts := slices.DeleteFunc(n.inputs(), func(v *value) bool { return slices.Equal(v.shape, []int{0}) })
		if len(parts) == 0 {
			return n.in(0)
		}
		return n.concat(parts[0].axis(attr(n, "axis", 0)), parts...)
	}
	operators["Slice"] = node.sliceAxes
	operators["Split"] = node.split
	operators["SplitToSequence"] = node.splitToSequence
	operators["SequenceAt"] = func(n node) *value {
		return n.in(0).items[normalizeIndex(int(n.scalarInput(1, 0)), len(n.in(0).items))]
	}
	operators["Tile"] = node.tile
	operators["DepthToSpace"] = node.depthToSpace
	operators["Pad"] = node.pad
}

// indexRange returns 0, 1, ..., n−1.
func indexRange(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func (n node) reshapeTo() *value {
	x, shape := n.in(0), n.in(1).ints()
	for i, d := range shape {
		if d == 0 && i < x.rank() && attr(n, "allowzero", 0) == 0 {
			shape[i] = x.shape[i]
		}
	}
	if i := slices.Index(shape, -1); i >= 0 {
		shape[i] = countElements(x.shape) / max(countElements(withDim(shape, i, 1)), 1)
	}
	return n.reshape(x, shape)
}

// normalizeAxes returns axes as sorted non-negative indices, and rejects duplicates.
func normalizeAxes(axes []int, rank int) (all []int) {
	for _, axis := range axes {
		all = append(all, normalizeIndex(axis, rank))
	}
	if slices.Sort(all); len(slices.Compact(all)) != len(axes) {
		failf("the axes %v contain a duplicate", axes)
	}
	return all
}

func (c *compiler) squeeze(x *value, axes ...int) *value {
	shape := slices.Clone(x.shape)
	for _, axis := range slices.Backward(normalizeAxes(axes, x.rank())) {
		shape = slices.Delete(shape, axis, axis+1)
	}
	return c.reshape(x, shape)
}

func (c *compiler) unsqueeze(x *value, axes ...int) *value {
	shape := slices.Clone(x.shape)
	for _, axis := range normalizeAxes(axes, x.rank()+len(axes)) {
		shape = slices.Insert(shape, axis, 1)
	}
	return c.reshape(x, shape)
}

func (n node) sliceAxes() *value {
	x, starts, ends, axes, steps := n.in(0), n.in(1).ints(), n.in(2).ints(), n.intList(3, ""), n.intList(4, "")
	if axes == nil {
		axes = indexRange(len(starts))
	}
	if steps == nil {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	if len(ends) != len(starts) || len(axes) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		failf("starts %v, ends %v, axes %v and steps %v must have equal lengths, and no step of 0", starts, ends, axes, steps)
	}
	for i, stride := range steps {
		axis := x.axis(axes[i])
		length, low := x.shape[axis], min(max(stride, -1), 0)
		from, to := clampIndex(starts[i], low, length+low, length), clampIndex(ends[i], low, length+low, length)
		if stride == 1 {
			x = n.slice(x, axis, from, max(from, to))
			continue
		}
		var selected []int
		for ; stride > 0 && from < to || stride < 0 && from > to; from += stride {
			n.reserveElements(1)
			selected = append(selected, from)
		}
		x = n.selectIndices(x, axis, selected)
	}
	return x
}

func (n node) split() *value {
	x, outputs := n.in(0), n.proto.Outputs
	axis, lengths := x.axis(attr(n, "axis", 0)), n.intList(1, "split")
	if lengths == nil {
		lengths = chunkLengths(x.shape[axis], (x.shape[axis]+len(outputs)-1)/len(outputs))
	}
	if len(lengths) != len(outputs) {
		failf("the split has %d parts, but the node has %d outputs", len(lengths), len(outputs))
	}
	for i, part := range n.splitAxis(x, axis, lengths) {
		n.values[outputs[i]] = part
	}
	return n.values[outputs[0]]
}

func (n node) splitToSequence() *value {
	x := n.in(0)
	axis, lengths := x.axis(attr(n, "axis", 0)), n.intList(1, "")
	if !n.hasInput(1) || n.in(1).rank() == 0 {
		lengths = chunkLengths(x.shape[axis], int(n.scalarInput(1, 1)))
	}
	items := n.splitAxis(x, axis, lengths)
	if !n.hasInput(1) && attr(n, "keepdims", 1) == 0 {
		for i := range items {
			items[i] = n.squeeze(items[i], axis)
		}
	}
	return &value{items: items}
}

// chunkLengths splits total into lengths of chunkSize, of which the last may be shorter.
func chunkLengths(total, chunkSize int) (lengths []int) {
	if chunkSize < 1 || total/chunkSize > maxSteps {
		failf("cannot split a length of %d into parts of %d", total, chunkSize)
	}
	for ; total > 0; total -= chunkSize {
		lengths = append(lengths, min(chunkSize, total))
	}
	return lengths
}

func (c *compiler) splitAxis(x *value, axis int, lengths []int) []*value {
	parts, from := []*value{}, 0
	for _, length := range lengths {
		parts = append(parts, c.slice(x, axis, from, from+length))
		from += length
	}
	return parts
}

var movementOperators = []string{
	"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Split",
	"SplitToSequence", "SequenceAt", "Gather", "Pad", "Concat",
}

// trackTokens records that n's outputs hold elements of the network's input, if they do.
func (c *compiler) trackTokens(n *onnxpb.Node) {
	sources := n.Inputs[:min(1, len(n.Inputs))]
	if n.Op == "Concat" {
		sources = n.Inputs
	}
	if slices.Contains(movementOperators, n.Op) && slices.ContainsFunc(sources, func(name string) bool { return c.isToken[name] }) {
		for _, name := range n.Outputs {
			c.isToken[name] = true
		}
	}
}

func (n node) pad() *value {
	x, pads, fill, axes := n.in(0), n.in(1).ints(), n.scalarInput(2, 0), n.intList(3, "")
	if axes == nil {
		axes = indexRange(x.rank())
	}
	if len(pads) != 2*len(axes) {
		failf("pads %v must have two entries for each of the axes %v", pads, axes)
	}
	for i, axis := range axes {
		axis, before, after := x.axis(axis), pads[i], pads[len(axes)+i]
		x = n.slice(x, axis, max(-before, 0), x.shape[axis]+min(after, 0))
		if before, after = max(before, 0), max(after, 0); before+after == 0 || attr(n, "mode", "constant") == "constant" {
			x = n.padAxis(x, axis, before, after, fill)
			continue
		}
		mode := lookupAttr(n, "mode", "", map[string]graph.PaddingMode{"reflect": graph.Reflect, "edge": graph.Replicate, "wrap": graph.Circular})
		x = n.applyAlong(x, func(x graph.Value, axes ...int) graph.Value { return x.PadWith(axes[0], before, after, mode) }, axis)
	}
	return x
}

func (n node) tile() *value {
	x, counts := n.in(0), n.in(1).ints()
	if len(counts) != x.rank() {
		failf("repeats %v must have an entry for each axis of %v", counts, x.shape)
	}
	for axis, count := range counts {
		if count != 1 {
			grouped := n.reshape(x, []int{countElements(x.shape[:axis]), 1, countElements(x.shape[axis:])})
			x = n.reshape(n.expand(grouped, []int{count, 1}), withDim(x.shape, axis, count*x.shape[axis]))
		}
	}
	return x
}

func (n node) depthToSpace() *value {
	x, size := n.in(0), attr(n, "blocksize", 0)
	if x.rank() != 4 || size < 1 || size > 1<<15 {
		failf("it needs images with 2 spatial axes and a positive blocksize; found %v and %d", x.shape, size)
	}
	count, channels, height, width := x.shape[0], x.shape[1]/(size*size), x.shape[2], x.shape[3]
	shape, order := []int{count, size, size, channels, height, width}, []int{0, 3, 4, 1, 5, 2}
	if attr(n, "mode", "DCR") == "CRD" {
		shape, order = []int{count, channels, size, size, height, width}, []int{0, 1, 4, 2, 5, 3}
	}
	return n.reshape(n.transpose(n.reshape(x, shape), order...), []int{count, channels, height * size, width * size})
}

// padAxis pads an axis with the value fill.
func (c *compiler) padAxis(x *value, axis, before, after int, fill float64) *value {
	if before == 0 && after == 0 {
		return x
	}
	countElements([]int{before, after})
	if fill == 0 && !x.isConstant() {
		return c.applyAlong(x, func(x graph.Value, axes ...int) graph.Value { return x.Pad(axes[0], before, after) }, axis)
	}
	side := func(length int) *value {
		return c.generateConstant(withDim(x.shape, axis, length), x.isInteger, func([]int) float64 { return fill })
	}
	return c.concat(axis, side(before), x, side(after))
}
