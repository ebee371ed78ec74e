package onnx

import (
	"cmp"
	"math"
	"slices"

	"github.com/starling/starling/internal/format/onnxpb"
)

// Every value is computed in float32. This file tracks the types that the file declares, for the operators whose
// result depends on them.

// integerRanges holds the smallest and the largest value of each integer type.
var integerRanges = map[onnxpb.Type][2]float64{
	onnxpb.Int8: {math.MinInt8, math.MaxInt8}, onnxpb.Uint8: {0, math.MaxUint8},
	onnxpb.Int16: {math.MinInt16, math.MaxInt16}, onnxpb.Uint16: {0, math.MaxUint16},
	onnxpb.Int32: {math.MinInt32, math.MaxInt32}, onnxpb.Uint32: {0, math.MaxUint32},
	onnxpb.Int64: {math.MinInt64, math.MaxInt64}, onnxpb.Uint64: {0, math.MaxUint64},
}

// getType returns the element type of an input.
func (n node) getType(slot int) onnxpb.Type {
	if !n.hasInput(slot) {
		return onnxpb.Float32
	}
	if t := n.stored[n.proto.Inputs[slot]]; t != nil {
		return t.Type
	}
	return cmp.Or(n.types[n.proto.Inputs[slot]], onnxpb.Float32)
}

// inferType returns the element type of the node's outputs, of which y is the first.
func (n node) inferType(y *value) onnxpb.Type {
	switch op := n.proto.Op; {
	case op == "Shape" || op == "Size" || op == "ArgMax" || op == "ArgMin":
		return onnxpb.Int64
	case slices.Contains(nonDifferentiable, op):
		return onnxpb.Bool
	case op == "RandomUniformLike" || op == "Bernoulli":
		return onnxpb.Float32
	case op == "Cast":
		return onnxpb.Type(attr(n, "to", 0))
	case op == "CastLike" || op == "Where":
		return n.getType(1)
	case op == "Constant" || op == "ConstantOfShape" || op == "EyeLike" || op == "RandomUniform":
		if t, ok := n.proto.Attrs["value"].(*onnxpb.Tensor); ok {
			return t.Type
		}
		if y.isInteger {
			return onnxpb.Int64
		}
		return onnxpb.Float32
	}
	return n.getType(0)
}

// overflowOperators can give a result outside the range of their operands' type.
var overflowOperators = []string{"Add", "Sum", "Sub", "Mul", "Neg", "Abs", "Pow", "MatMul", "Gemm", "ReduceSum", "CumSum", "Einsum"}

// applyType returns y as a value of type t, and rejects it where float32 would give another result.
func (n node) applyType(y *value, t onnxpb.Type) *value {
	op := n.proto.Op
	limits, isInteger := integerRanges[t]
	isConversion := (op == "Cast" || op == "CastLike") && n.getType(0) != t && n.getType(0) != onnxpb.Bool
	if !isInteger {
		if isConversion && t != onnxpb.Float32 && t != onnxpb.Float64 && t != onnxpb.Bool {
			n.reject("%s in node %q rounds to %v, which is not supported; export the network in float32", op, getNodeName(n.proto), t)
		}
		return y
	}
	mayOverflow := t != onnxpb.Int32 && t != onnxpb.Int64
	if y.isConstant() {
		mayOverflow = slices.ContainsFunc(y.data, func(x float64) bool { return x < limits[0] || x > limits[1] })
	}
	if mayOverflow && (isConversion || slices.Contains(overflowOperators, op)) {
		n.reject("%s in node %q may overflow %v, which is not supported; use int64 or float32 there", op, getNodeName(n.proto), t)
	}
	if !y.isInteger && slices.Contains([]string{"ReduceMean", "ReduceL2", "Pow", "Div"}, op) {
		y = n.applyElementwise(truncate, y)
	}
	if y.items != nil {
		return y
	}
	return withIntegerType(y, true)
}
