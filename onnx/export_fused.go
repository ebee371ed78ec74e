package onnx

import (
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// activation translates a GELU, a GELUTanh or a SiLU, none of which the exported opset has.
func (e *exporter) activation(op ir.Op, x string) string {
	multiply := func(a, b string) string { return e.addNode("Mul", nil, a, b) }
	argument := x
	switch op {
	case ir.GELU:
		erf := e.addNode("Erf", nil, e.addNode("Div", nil, x, e.scalar(math.Sqrt2)))
		return multiply(multiply(x, e.addNode("Add", nil, erf, e.scalar(1))), e.scalar(0.5))
	case ir.GELUTanh:
		argument = multiply(x, e.addNode("Add", nil, multiply(multiply(x, x), e.scalar(ir.GELUTanhCubic)), e.scalar(ir.GELUTanhLinear)))
	}
	return multiply(x, e.addNode("Sigmoid", nil, argument))
}

// norm translates a LayerNorm or an RMSNorm.
func (e *exporter) norm(n *ir.Node) string {
	x := e.valueName(n.In[0])
	mean := func(x string) string { return e.addNode("ReduceMean", attrs{"axes": []int{-1}}, x) }
	if n.Op == ir.LayerNorm {
		x = e.addNode("Sub", nil, x, mean(x))
	}
	return e.addNode("Div", nil, x, e.addNode("Sqrt", nil, e.addNode("Add", nil, mean(e.addNode("Mul", nil, x, x)), e.scalar(n.Value))))
}

// attention translates an Attention without dropout.
func (e *exporter) attention(n *ir.Node) string {
	last, keyShape := int(n.Shape.Rank)-1, e.shape(n.In[ir.AttentionKeys])
	keys, values := e.matMulOperand(n.In[ir.AttentionKeys], true), e.valueName(n.In[ir.AttentionValues])
	if axis := last - 2; axis >= 0 && keyShape.Dims[axis] != n.Shape.Dims[axis] {
		groups := indexRange(int(n.Shape.Dims[axis]))
		for head := range groups {
			groups[head] /= len(groups) / int(keyShape.Dims[axis])
		}
		repeat := func(x string) string { return e.addNode("Gather", attrs{"axis": axis}, x, e.ints(groups...)) }
		keys, values = repeat(keys), repeat(values)
	}
	scores := e.addNode("Mul", nil, e.addNode("MatMul", nil, e.valueName(n.In[ir.AttentionQueries]), keys), e.scalar(n.Attention.Scale))
	excluded, hasBias := float32(math.Inf(-1)), e.shape(n.In[ir.AttentionBias]).Rank > 0
	if hasBias {
		scores = e.addNode("Add", nil, scores, e.valueName(n.In[ir.AttentionBias]))
	}
	if n.Attention.IsCausal != 0 {
		if n.Shape.Dims[last-1] < 0 || keyShape.Dims[last-1] < 0 {
			failf("it uses causal attention along the batch axis")
		}
		queryIndices := e.addNode("Unsqueeze", nil, e.ints(indexRange(int(n.Shape.Dims[last-1]))...), e.ints(1))
		isLater := e.addNode("Greater", nil, e.ints(indexRange(int(keyShape.Dims[last-1]))...), queryIndices)
		scores = e.addNode("Where", nil, isLater, e.scalar(excluded), scores)
	}
	weights := e.addNode("Softmax", nil, scores)
	if hasBias { // a query whose keys are all masked gives zeros, not NaN
		isMasked := e.addNode("Equal", nil, e.addNode("ReduceMax", attrs{"axes": []int{last}}, scores), e.scalar(excluded))
		weights = e.addNode("Where", nil, isMasked, e.scalar(0), weights)
	}
	return e.addNode("MatMul", nil, weights, values)
}
