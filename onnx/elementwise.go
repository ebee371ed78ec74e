package onnx

import (
	"maps"
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
)

// An elementwiseOp has an implementation for constants, one for traced values, or both.
type elementwiseOp struct {
	fold  func(x []float64) float64
	trace func(x []graph.Value) graph.Value
}

func unary(fold func(float64) float64, trace func(graph.Value) graph.Value) elementwiseOp {
	f := elementwiseOp{trace: func(x []graph.Value) graph.Value { return trace(x[0]) }}
	if fold != nil {
		f.fold = func(x []float64) float64 { return fold(x[0]) }
	}
	return f
}

func binary(fold func(a, b float64) float64, trace func(a, b graph.Value) graph.Value) elementwiseOp {
	return elementwiseOp{func(x []float64) float64 { return fold(x[0], x[1]) }, func(x []graph.Value) graph.Value { return trace(x[0], x[1]) }}
}

var (
	add = binary(func(a, b float64) float64 { return a + b }, graph.Value.Add)
	sub = binary(func(a, b float64) float64 { return a - b }, graph.Value.Sub)
	mul = binary(func(a, b float64) float64 { return a * b }, graph.Value.Mul)
	div = binary(func(a, b float64) float64 { return a / b }, graph.Value.Div)

	maximum, minimum = binary(math.Max, graph.Value.Max), binary(math.Min, graph.Value.Min)

	greater  = binary(func(a, b float64) float64 { return boolToFloat(a > b) }, graph.Value.Greater)
	equal    = binary(func(a, b float64) float64 { return boolToFloat(a == b) }, graph.Value.Equal)
	not      = unary(unaryFolds["Not"], operator.Not)
	truncate = unary(math.Trunc, operator.Truncate)
	where    = elementwiseOp{
		func(x []float64) float64 { return x[2-int(boolToFloat(x[0] > 0))] },
		func(x []graph.Value) graph.Value { return graph.Where(x[0], x[1], x[2]) },
	}
)

// unaryFolds holds the functions of [operator.Unary] that shapes, masks and position tables are computed with.
var unaryFolds = map[string]func(float64) float64{
	"Abs": math.Abs, "Sqrt": math.Sqrt, "Exp": math.Exp, "Sin": math.Sin, "Cos": math.Cos,
	"Floor": math.Floor, "Ceil": math.Ceil, "Round": math.RoundToEven,
	"Neg":        func(x float64) float64 { return -x },
	"Not":        func(x float64) float64 { return boolToFloat(x == 0) },
	"Reciprocal": func(x float64) float64 { return 1 / x },
}

func init() {
	for op, trace := range operator.Unary {
		operators[op] = func(n node) *value { return n.applyElementwise(unary(unaryFolds[op], trace), n.in(0)) }
	}
	for op, f := range map[string]elementwiseOp{
		"Add": add, "Sum": add, "Sub": sub, "Mul": mul, "And": mul, "Div": div, "Max": maximum, "Or": maximum, "Min": minimum,
	} {
		operators[op] = func(n node) *value {
			y, f := n.in(0), n.matchGradient(f)
			for _, x := range n.inputs()[1:] {
				if y = n.applyElementwise(f, y, x); op == "Div" && y.isInteger {
					y = n.applyElementwise(truncate, y)
				}
			}
			return y
		}
	}
	maps.Copy(operators, map[string]func(n node) *value{
		"Equal":          func(n node) *value { return n.compare(equal, 0, 1) },
		"Greater":        func(n node) *value { return n.compare(greater, 0, 1) },
		"Less":           func(n node) *value { return n.compare(greater, 1, 0) },
		"GreaterOrEqual": func(n node) *value { return n.applyElementwise(not, n.compare(greater, 1, 0)) },
		"LessOrEqual":    func(n node) *value { return n.applyElementwise(not, n.compare(greater, 0, 1)) },
		"IsNaN":          func(n node) *value { return n.applyElementwise(not, n.compare(equal, 0, 0)) },
		"IsInf":          node.isInfinite,
		"Xor":            func(n node) *value { return n.applyElementwise(not, n.compare(equal, 0, 1)) },
		"Mod":            node.modulo,
		"Where":          func(n node) *value { return n.applyElementwise(where, n.in(0), n.in(1), n.in(2)) },
		"Cast":           func(n node) *value { return n.cast(onnxpb.Type(attr(n, "to", 0))) },
		"CastLike":       func(n node) *value { return n.cast(n.getType(1)) },
		"Pow":            node.power,
		"Clip":           node.clip,
		"Log":            node.log,
		"Sigmoid":        func(n node) *value { return n.markActivation(n.apply(n.in(0), graph.Value.Sigmoid)) },
		"Gelu":           node.gelu,
		"LeakyRelu":      node.leakyReLU,
		"PRelu":          node.parametricReLU,
		"Elu":            node.elu,
		"HardSigmoid":    node.hardSigmoid,
		"Dropout":        node.dropout,
	})
}

// applyElementwise applies f with NumPy's broadcasting. The result has the type of the last operand.
func (c *compiler) applyElementwise(f elementwiseOp, operands ...*value) *value {
	var shape []int
	for _, v := range operands {
		shape = broadcast(shape, v.shape)
	}
	isInteger := operands[len(operands)-1].isInteger
	if f.fold != nil && !slices.ContainsFunc(operands, func(v *value) bool { return !v.isConstant() }) {
		x := make([]float64, len(operands))
		return c.generateConstant(shape, isInteger, func(at []int) float64 {
			for i, v := range operands {
				x[i] = v.element(at)
			}
			if isInteger {
				return math.Trunc(f.fold(x))
			}
			return f.fold(x)
		})
	}
	if f.trace == nil {
		failf("it is supported only for constants")
	}
	at := c.unifyBatchAxis(operands)
	firstDims := map[bool][]int{} // the lengths of the first axis, by whether an operand is batched
	for i, v := range operands {
		if v.isBatched() {
			operands[i] = c.reshape(v, extendRank(v.shape, len(shape)))
		} else if len(v.data) == 1 {
			operands[i] = c.reshape(v, nil)
		}
		firstDims[v.isBatched()] = append(firstDims[v.isBatched()], extendRank(c.exampleShape(v), max(len(shape), 1))[0])
	}
	run := func(_ nn.Params, in []graph.Value) graph.Value { return f.trace(in) }
	if len(slices.Compact(firstDims[true])) > 1 || at != (batchAxis{}) && len(withoutOnes(firstDims[false])) > 0 { // broadcasting along that axis
		run = func(_ nn.Params, in []graph.Value) graph.Value {
			for i := range in {
				in[i] = unstack(in[i])
			}
			return restack(f.trace(in))
		}
	}
	y := c.emit(at, run, operands...)
	y.isInteger = isInteger
	return c.reshape(y, shape)
}

func (n node) compare(f elementwiseOp, a, b int) *value {
	return withIntegerType(n.applyElementwise(f, n.in(a), n.in(b)), true)
}

// withIntegerType returns x, whose elements are integers, with an integer or a floating-point type.
func withIntegerType(x *value, isInteger bool) *value {
	if x.isInteger == isInteger {
		return x
	}
	return &value{shape: x.shape, isInteger: isInteger, data: x.data, traced: x.traced, step: x.step, batchAxis: x.batchAxis, isFromInteger: true}
}

func (n node) cast(to onnxpb.Type) *value {
	x := n.in(0)
	switch _, isInteger := integerRanges[to]; {
	case to == onnxpb.Bool && n.getType(0) == onnxpb.Bool:
		return x
	case to == onnxpb.Bool:
		return withIntegerType(n.applyElementwise(not, n.applyElementwise(not, x)), true)
	case !isInteger || x.isInteger || x.root().isFromInteger:
		return withIntegerType(x, isInteger)
	}
	return withIntegerType(n.applyElementwise(truncate, x), true)
}

func (n node) isInfinite() *value {
	requireAttr(n, "detect_negative", 1)
	requireAttr(n, "detect_positive", 1)
	magnitude := n.applyElementwise(unary(math.Abs, graph.Value.Abs), n.in(0))
	return withIntegerType(n.applyElementwise(equal, magnitude, &value{data: []float64{math.Inf(1)}}), true)
}

func (n node) modulo() *value {
	round := unary(math.Floor, graph.Value.Floor)
	if attr(n, "fmod", 0) != 0 {
		round = truncate
	}
	x, divisor := n.in(0), withIntegerType(n.in(1), false)
	quotient := n.applyElementwise(round, n.applyElementwise(div, x, divisor))
	return n.applyElementwise(sub, x, n.applyElementwise(mul, quotient, divisor))
}

func (n node) power() *value {
	x, exponent := n.in(0), n.in(1)
	if !x.isConstant() && exponent.isScalar() {
		return n.apply(x, func(x graph.Value) graph.Value { return operator.Pow(x, exponent.data[0]) })
	}
	return n.applyElementwise(binary(math.Pow, operator.PowByValue), x, withIntegerType(exponent, false))
}

func (n node) clip() *value {
	if n.hasInput(1) && !n.in(1).isScalar() || n.hasInput(2) && !n.in(2).isScalar() {
		y := n.in(0)
		for i, bound := range []elementwiseOp{maximum, minimum} {
			if n.hasInput(1 + i) {
				y = n.applyElementwise(bound, y, n.in(1+i))
			}
		}
		return y
	}
	low, high := n.scalarInput(1, math.Inf(-1)), n.scalarInput(2, math.Inf(1))
	limit := graph.Value.Clamp
	if n.isHardTanh(low, high) {
		limit = nn.HardTanh
	}
	return n.applyElementwise(unary(
		func(x float64) float64 { return min(max(x, low), high) },
		func(x graph.Value) graph.Value { return limit(x, low, high) }), n.in(0))
}

// markActivation records that y is the node's activation of its input, which holds logits.
func (n node) markActivation(y *value) *value {
	y.logits, y.activation = n.in(0), n.proto.Op
	return y
}

func (n node) log() *value {
	x := n.in(0)
	y := n.applyElementwise(unary(math.Log, graph.Value.Log), x)
	if x = x.root(); x.activation == "Softmax" {
		y.root().logits, y.root().activation = x.logits, "LogSoftmax"
	}
	return y
}

func (n node) gelu() *value {
	if attr(n, "approximate", "none") == "none" {
		return n.apply(n.in(0), nn.GELU)
	}
	return n.apply(n.in(0), graph.Value.GELUTanh)
}

func (n node) leakyReLU() *value {
	slope := attr(n, "alpha", 0.01)
	return n.apply(n.in(0), func(x graph.Value) graph.Value { return nn.LeakyReLU(x, slope) })
}

func (n node) parametricReLU() *value {
	x := n.in(0)
	return n.applyElementwise(where, x, x, n.applyElementwise(mul, x, n.in(1)))
}

func (n node) elu() *value {
	alpha := attr(n, "alpha", 1.0)
	return n.apply(n.in(0), func(x graph.Value) graph.Value { return operator.ELU(x, alpha) })
}

func (n node) hardSigmoid() *value {
	alpha, beta := attr(n, "alpha", 0.2), attr(n, "beta", 0.5)
	return n.apply(n.in(0), func(x graph.Value) graph.Value { return operator.HardSigmoid(x, alpha, beta) })
}

func (n node) getDropoutRate() float64 { return n.scalarInput(1, attr(n, "ratio", 0.5)) }

// dropout is active in training only, whichever mode the network was exported in.
func (n node) dropout() *value {
	x, rate := n.in(0), n.getDropoutRate()
	if !(rate >= 0 && rate < 1) {
		failf("its ratio is %v; expected at least 0 and less than 1", rate)
	}
	if rate == 0 {
		return x
	}
	n.dropoutCount++
	return n.emit(x.batchAxis, func(p nn.Params, in []graph.Value) graph.Value { return nn.Dropout(p, in[0], rate) }, x)
}
