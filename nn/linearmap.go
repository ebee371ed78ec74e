package nn

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A LinearMap describes how a network applies a weight in a matrix product or a convolution.
type LinearMap struct {
	OutputWidth int // units or channels
	// InputLayout lists the offsets of the concatenations, and the strides of the flattenings, that arrange the input
	// features. If it differs between two widths of a network, then one column of the weight reads different features.
	InputLayout []int
}

// DescribeLinearMaps traces n with the weights w, constants included, on examples of the given shape. The keys of the
// result are tensor names.
func (n Network) DescribeLinearMaps(w Weights, shape []int) map[string]LinearMap {
	var trace Trace
	n.Forward(trace.Params(w, false), trace.Input(shape...))
	program, names := trace.Program(), map[*float32]string{}
	for _, t := range w.tensors {
		names[&t.Data[0]] = t.Name
	}
	linearMaps, layouts := map[string]LinearMap{}, make([]featureLayout, len(program.Nodes))
	for id, node := range program.Nodes {
		if name := names[findWeightStorage(program, node)]; name != "" {
			linearMaps[name] = LinearMap{int(node.Shape.Dims[node.Shape.Rank-1]), layouts[node.In[0]].lengths}
		} else {
			layouts[id] = deriveLayout(program, node, layouts)
		}
	}
	return linearMaps
}

// findWeightStorage returns the first element of the buffer that node applies as a weight, or nil.
func findWeightStorage(program *ir.Program, node ir.Node) *float32 {
	if node.Op != ir.MatMul && node.Op != ir.Conv && node.Op != ir.ConvInputGrad {
		return nil
	}
	weight := program.Nodes[node.In[1]]
	for weight.Op == ir.Transpose || weight.Op == ir.Reshape {
		weight = program.Nodes[weight.In[0]]
	}
	if weight.Op != ir.Load {
		return nil
	}
	return &program.Buffers[weight.Index][0]
}

// A featureLayout is how a value's features have been arranged since the last linear map.
type featureLayout struct {
	lengths  []int // see [LinearMap.InputLayout]
	hasHeads bool  // attention has split the features, and merging its heads restores their order
}

// deriveLayout returns the layout of node's result, given those of the earlier nodes.
func deriveLayout(program *ir.Program, node ir.Node, layouts []featureLayout) (layout featureLayout) {
	for _, id := range node.Inputs() {
		if operand := layouts[id]; operand.hasHeads || !layout.hasHeads && len(operand.lengths) > len(layout.lengths) {
			layout = operand
		}
	}
	first := program.Nodes[node.In[0]].Shape
	switch {
	case node.Op == ir.Rescale: // its concatenated coefficients are not features
		return layouts[node.In[0]]
	case layout.hasHeads || node.Op == ir.Attention || node.Op == ir.MatMul:
		return featureLayout{hasHeads: true}
	case node.Op == ir.Concat:
		layout.lengths = append(slices.Clip(layout.lengths), int(first.Dims[node.Axis]))
	case node.Op == ir.Reshape:
		if stride, isFlattening := findFlatteningStride(first.Ints(), node.Shape.Ints()); isFlattening {
			layout.lengths = append(slices.Clip(layout.lengths), stride)
		}
	}
	return layout
}

// findFlatteningStride reports whether the last axis of to merges the trailing axes of from, and returns the stride of
// the first of those.
func findFlatteningStride(from, to []int) (stride int, isFlattening bool) {
	if len(from) == 0 || len(to) == 0 || from[len(from)-1] == to[len(to)-1] {
		return 0, false
	}
	for axis := 1; axis < len(from); axis++ {
		if countElements(from[axis:]) == to[len(to)-1] {
			return countElements(from[axis+1:]), true
		}
	}
	return 0, false
}
