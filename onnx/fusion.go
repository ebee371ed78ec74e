package onnx

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
)

// Exporters decompose many layers into arithmetic. When the last node of such a layer is lowered, its result is replaced
// by that of one fused operation, and the decomposed steps become dead code.

// fuse returns an equivalent of v, the result of a node, that uses a fused operation if there is one.
func (c *compiler) fuse(v *value) *value {
	if v.isConstant() || v.isInteger || !slices.Contains([]string{"Add", "Mul", "Div", "MatMul"}, v.node.Op) {
		return v
	}
	for _, rewrite := range []func(*value) *value{c.fuseRecurrence, c.fuseActivation, c.fuseNormalization, c.fuseAffine, c.fuseAttention} {
		if fused := rewrite(v); fused != v {
			return c.reshape(fused, v.shape)
		}
	}
	return v
}

// fuseActivation recognizes SiLU and both forms of GELU.
func (c *compiler) fuseActivation(v *value) *value {
	m := &matcher{compiler: c}
	op, either, x := c.matchOp, m.matchCommutative, capture(&m.x)
	gelu := func(distribution pattern) pattern {
		return m.matchProduct(x, matchScalar(0.5), either("Add", distribution, matchScalar(1)))
	}
	erf := op("Erf", m.matchAny(op("Div", x, matchScalar(math.Sqrt2)), either("Mul", x, matchScalar(1/math.Sqrt2))))
	cube := m.matchAny(op("Pow", x, matchScalar(3)), m.matchProduct(x, x, x))
	tanh := op("Tanh", either("Mul", matchScalar(math.Sqrt(2/math.Pi)), either("Add", x, either("Mul", matchScalar(0.044715), cube))))
	switch {
	case either("Mul", x, op("Sigmoid", x))(v):
		return c.apply(m.x, graph.Value.SiLU)
	case gelu(erf)(v):
		return c.apply(m.x, graph.Value.GELU)
	case gelu(tanh)(v):
		return c.apply(m.x, graph.Value.GELUTanh)
	}
	return v
}

// fuseNormalization recognizes RMS norm and layer norm along the last axis, without their affine transforms.
func (c *compiler) fuseNormalization(v *value) *value {
	m := &matcher{compiler: c}
	op, either, x := c.matchOp, m.matchCommutative, capture(&m.x)
	square := m.matchAny(op("Pow", x, matchScalar(2)), op("Mul", x, x))
	variance := either("Add", c.matchLastAxisMean(square), capture(&m.y, (*value).isScalar))
	deviation := op("Sqrt", variance)
	inverse := m.matchAny(op("Reciprocal", deviation), op("Div", matchScalar(1), deviation), op("Pow", variance, matchScalar(-0.5)))
	if !m.matchAny(op("Div", x, deviation), either("Mul", x, inverse))(v) || m.x.rank() < 2 || m.x.rank() != v.rank() {
		return v
	}
	var uncentered *value
	if op("Sub", capture(&uncentered), c.matchLastAxisMean(capture(&uncentered)))(m.x) {
		return c.emitNormalization(newLayerNorm(uncentered, m.y.data[0]))
	}
	return c.emitNormalization(newRMSNorm(m.x, m.y.data[0]))
}

// matchLastAxisMean matches the mean along the last axis, which is kept, of a value that operand matches.
func (c *compiler) matchLastAxisMean(operand pattern) pattern {
	return func(v *value) bool {
		if v.node == nil || v.node.Op != "ReduceMean" {
			return false
		}
		x := c.values[v.node.Inputs[0]]
		return x.rank() > 0 && slices.Equal(v.shape, withDim(x.shape, x.rank()-1, 1)) && operand(x)
	}
}

// fuseAffine merges a scale or a shift of each channel into the normalization before it.
func (c *compiler) fuseAffine(v *value) *value {
	m := &matcher{compiler: c}
	isNormalized := func(x *value) bool { return x.normalization != nil && x.rank() == v.rank() }
	if !m.matchCommutative(v.node.Op, capture(&m.x, isNormalized), capture(&m.y))(v) || m.y.isBatched() {
		return v
	}
	norm := *m.x.normalization
	switch perChannel := withDim(extendRank(nil, v.rank()), norm.axis, m.x.shape[norm.axis]); {
	case !slices.Equal(extendRank(m.y.shape, v.rank()), perChannel):
		return v
	case v.node.Op == "Mul" && norm.weight == nil && norm.bias == nil:
		norm.weight = m.y
	case v.node.Op == "Add" && norm.acceptsBias && norm.bias == nil:
		norm.bias = m.y
	default:
		return v
	}
	return c.emitNormalization(norm)
}
