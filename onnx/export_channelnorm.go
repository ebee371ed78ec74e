package onnx

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// translateChannelNorm translates a Moments or a Rescale, with the images in ONNX's layout.
func (e *exporter) translateChannelNorm(n *ir.Node) result {
	shape := e.shape(n.In[0])
	rank, channelCount := int(shape.Rank), int(shape.Dims[shape.Rank-1])
	permutation := slices.Concat([]int{0}, indexRange(rank)[2:], []int{1})
	x := e.permutedName(n.In[0], permutation)
	if n.Op == ir.Moments {
		axes := permutation[:rank-1]
		if n.Shape.Dims[0] != 1 { // there is a row for each example
			axes = axes[1:]
		}
		average := func(terms string) string {
			if len(axes) == 0 {
				return terms
			}
			return e.addNode("ReduceMean", attrs{"axes": axes}, terms)
		}
		mean := average(x)
		centered := e.addNode("Sub", nil, x, mean)
		return result{name: e.reshape(e.addNode("Concat", attrs{"axis": 1}, mean, average(e.addNode("Mul", nil, centered, centered))), n.Shape)}
	}
	dims := slices.Repeat([]int{1}, rank)
	dims[0], dims[1] = int(e.shape(n.In[1]).Dims[0]), channelCount
	for i, op := range []string{"Sub", "Mul", "Add"} {
		coefficient := e.slice(e.valueName(n.In[1]), 1, i*channelCount, (i+1)*channelCount)
		x = e.addNode(op, nil, x, e.reshape(coefficient, ir.ShapeOf(dims...)))
	}
	return result{x, permutation}
}
