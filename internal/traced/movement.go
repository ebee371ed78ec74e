package traced

import (
	"maps"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
)

func init() {
	maps.Copy(operators, map[string]func(call) graph.Value{
		"reshape": func(c call) graph.Value { return c.getSelf().Reshape(c.Shape...) },
		"expand":  func(c call) graph.Value { return c.getSelf().Broadcast(c.Shape...) },
		"permute": call.permute, "cat": call.concatenate, "flip": call.flip, "pad": call.pad,
		"gather": call.gather, "index": call.index, "slice_scatter": call.scatterSlice,
		"slice": func(c call) graph.Value {
			axis := c.getInt("dim")
			return operator.Slice(c.getSelf(), axis, c.getLength("start"), c.getDim(axis), c.getInt("step"))
		},
	})
}

func (c call) permute() graph.Value {
	if len(c.Shape) == 0 {
		return c.getSelf()
	}
	return c.getSelf().Transpose(c.getInts("dims")...)
}

func (c call) concatenate() graph.Value {
	parts := c.getValues("tensors")
	if len(parts) == 0 {
		c.failf("it has no operands")
	}
	return operator.Concat(c.getInt("dim"), parts...)
}

func (c call) flip() graph.Value {
	x := c.getSelf()
	for _, axis := range c.getInts("dims") {
		x = operator.Flip(x, axis)
	}
	return x
}

var paddingModes = map[string]graph.PaddingMode{"reflect": graph.Reflect, "replicate": graph.Replicate, "circular": graph.Circular}

func (c call) pad() graph.Value {
	x, pads, fill := c.getSelf(), c.getInts("pad"), 0.0
	if c.has("value") {
		fill = c.getFloat("value")
	}
	for i := range len(pads) / 2 {
		axis, before, after := -1-i, pads[2*i], pads[2*i+1]
		if before < 0 || after < 0 {
			x = x.Slice(axis, max(-before, 0), x.Dim(axis)+min(after, 0))
		}
		switch mode, isCopied := paddingModes[c.getText("mode")]; {
		case before <= 0 && after <= 0:
		case isCopied:
			x = x.PadWith(axis, max(before, 0), max(after, 0), mode)
		default:
			x = operator.PadConstant(x, axis, max(before, 0), max(after, 0), fill)
		}
	}
	return x
}

// scatterSlice returns self, with src in place of a slice.
func (c call) scatterSlice() graph.Value {
	x, src, axis, start, step := c.getSelf(), c.getValue("src"), c.getInt("dim"), c.getLength("start"), c.getInt("step")
	total, length := c.getDim(axis), src.Dim(axis)
	if step > 1 {
		spread := func(x graph.Value) graph.Value { // it inserts zeros between the elements
			x = x.Unsqueeze(-1).Pad(-1, 0, step-1).Reshape(append(x.Shape()[:x.Rank()-1], length*step)...)
			return x.Pad(-1, start, max(total-start-length*step, 0)).Slice(-1, 0, total)
		}
		return operator.AlongAxis(x, axis, func(x graph.Value) graph.Value {
			return graph.Where(spread(c.scalar(1).Broadcast(length)), spread(operator.MoveAxis(src, axis, -1)), x)
		})
	}
	parts := []graph.Value{src}
	if start != 0 {
		parts = slices.Insert(parts, 0, operator.Slice(x, axis, 0, start, 1))
	}
	if rest := total - start - length; rest != 0 {
		parts = append(parts, operator.Slice(x, axis, start+length, rest, 1))
	}
	return operator.Concat(axis, parts...)
}

func (c call) gather() graph.Value {
	x, indices := c.getSelf(), c.getValue("index")
	gathered := operator.NormalizeAxis(x, c.getInt("dim"))
	for axis := range x.Rank() {
		if axis != gathered {
			x = operator.Slice(x, axis, 0, indices.Dim(axis), 1)
		}
	}
	return operator.GatherElements(x, gathered, indices)
}

// index implements NumPy's advanced indexing with integer tensors.
func (c call) index() graph.Value {
	x, list := c.getSelf(), c.getList("indices")
	var indexed, others []int
	for axis := range x.Rank() {
		switch {
		case axis >= len(list) || list[axis] == nil:
			others = append(others, axis)
		case c.toProducer(list[axis]).Type != "int":
			c.failf("it selects by a mask, so the shape of its result depends on the data")
		default:
			indexed = append(indexed, axis)
		}
	}
	if len(indexed) == 0 {
		c.failf("it has no indices")
	}
	// flatten returns the row-major index into some of the indexed axes, and their total length.
	flatten := func(axes []int) (flat graph.Value, length int) {
		flat, length = c.scalar(0), 1
		for _, axis := range axes {
			indices, count := c.toValue("indices", list[axis]), x.Count(axis)
			flat, length = flat.Mul(count).Add(graph.Where(indices.Neg(), indices.Add(count), indices)), length*x.Dim(axis)
		}
		return flat, length
	}
	flat, length := flatten(indexed)
	moved := x.Transpose(slices.Concat(indexed, others)...)
	rowShape := moved.Shape()[len(indexed):]
	var y graph.Value
	if indexed[0] == 0 && x.Dim(0) == graph.Batch && c.toProducer(list[0]).isExampleIndex(flat.Rank()) {
		// Each example selects from itself, which keeps the examples independent.
		own, length := flatten(indexed[1:])
		rows := moved.Reshape(graph.Batch, 1, length, multiply(rowShape))
		y = rows.Mask(own.Broadcast(flat.Shape()...).Flatten().OneHot(length).Unsqueeze(-1)).Sum(2).Reshape(append(flat.Shape(), rowShape...)...)
	} else {
		y = moved.Reshape(append([]int{length}, rowShape...)...).Gather(flat)
	}
	if areAdjacent := indexed[len(indexed)-1]-indexed[0] == len(indexed)-1; areAdjacent {
		for axis := range indexed[0] {
			y = operator.MoveAxis(y, flat.Rank()+axis, axis)
		}
	}
	return y
}

// isExampleIndex reports whether c is arange(batch) along the first of rank axes.
func (c call) isExampleIndex(rank int) bool {
	if len(c.Shape) != rank || rank == 0 || c.Shape[0] != graph.Batch || multiply(c.Shape[1:]) != 1 {
		return false
	}
	for c.Operator == "reshape" {
		c = c.getProducer("self")
	}
	return c.Operator == "arange" && c.Arguments["start"] == 0.0 && c.Arguments["step"] == 1.0
}

func multiply(lengths []int) int {
	product := 1
	for _, length := range lengths {
		product *= length
	}
	return product
}
