package onnx

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

func init() {
	operators["Constant"] = node.constant
	operators["ConstantOfShape"] = func(n node) *value {
		fill := n.decodeConstant(attr(n, "value", onnxpb.NewFloatTensor([]float32{0})))
		return n.expand(n.reshape(fill, nil), n.in(0).ints())
	}
	operators["Shape"] = func(n node) *value {
		x := n.in(0)
		from := clampIndex(attr(n, "start", 0), 0, x.rank(), x.rank())
		return newVector(n.compiler, x.shape[from:clampIndex(attr(n, "end", x.rank()), from, x.rank(), x.rank())])
	}
	operators["Size"] = func(n node) *value { return n.reshape(newVector(n.compiler, []int{countElements(n.in(0).shape)}), nil) }
	operators["Range"] = func(n node) *value {
		from, to, stride := n.scalarInput(0, 0), n.scalarInput(1, 0), n.scalarInput(2, 1)
		length := int(min(max(math.Ceil((to-from)/stride), 0), maxConstants+1))
		return n.generateConstant([]int{length}, n.in(0).isInteger, func(index []int) float64 { return from + float64(index[0])*stride })
	}
	operators["Trilu"] = node.trilu
	operators["EyeLike"] = func(n node) *value {
		requireAttr(n, "k", 0)
		return n.generateConstant(n.in(0).shape, false, func(index []int) float64 { return boolToFloat(len(index) == 2 && index[0] == index[1]) })
	}
}

func (n node) constant() *value {
	for name, given := range n.proto.Attrs {
		switch v := given.(type) {
		case *onnxpb.Tensor:
			return n.decodeConstant(v)
		case []int:
			return newVector(n.compiler, v)
		case []float64:
			return newVector(n.compiler, v)
		case int:
			return n.reshape(newVector(n.compiler, []int{v}), nil)
		case float64:
			return n.reshape(newVector(n.compiler, []float64{v}), nil)
		}
		failf("%s is not supported", name)
	}
	failf("it has no value")
	return nil
}

func (n node) trilu() *value {
	x, diagonal, upper := n.in(0), int(n.scalarInput(1, 0)), attr(n, "upper", 1) != 0
	keep := n.generateConstant(x.shape[x.axis(-2):], true, func(index []int) float64 {
		return boolToFloat(index[1]-index[0] == diagonal || index[1]-index[0] > diagonal == upper)
	})
	return n.applyElementwise(where, keep, x, &value{data: []float64{0}, isInteger: x.isInteger})
}

// clampIndex clamps an index into n elements to [low, high]. A negative index counts from the end.
func clampIndex(i, low, high, n int) int {
	if i < 0 {
		i += n
	}
	return max(min(i, high), low)
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// reserveElements counts n elements against maxConstants.
func (c *compiler) reserveElements(n int) {
	if c.remainingElements -= max(n, 1); c.remainingElements < 0 {
		failf("the constants have more than the limit of %d elements", maxConstants)
	}
}

func (c *compiler) decodeConstant(t *onnxpb.Tensor) *value {
	c.reserveElements(countElements(t.Shape))
	data, err := onnxpb.DecodeValues[float64](t)
	if err != nil {
		failf("%v", err)
	}
	return &value{shape: t.Shape, isInteger: !t.Type.IsFloat(), data: data}
}

func newVector[T int | float64](c *compiler, numbers []T) *value {
	_, isInteger := any(numbers).([]int)
	return c.generateConstant([]int{len(numbers)}, isInteger, func(index []int) float64 { return float64(numbers[index[0]]) })
}

// generateConstant returns the constant whose element at each multi-index is f of it. f may modify its argument.
func (c *compiler) generateConstant(shape []int, isInteger bool, f func(index []int) float64) *value {
	c.reserveElements(countElements(shape))
	v, index := &value{shape: shape, isInteger: isInteger, data: make([]float64, countElements(shape))}, make([]int, len(shape))
	for i := range v.data {
		rest := i
		for axis, d := range slices.Backward(shape) {
			index[axis], rest = rest%d, rest/d
		}
		v.data[i] = f(index)
	}
	return v
}

// element returns the element of a constant at a multi-index, with broadcasting.
func (v *value) element(index []int) float64 {
	i := 0
	for axis, d := range v.shape {
		i = i*d + min(index[len(index)-v.rank()+axis], d-1)
	}
	return v.data[i]
}

// ints returns the elements of a constant.
func (v *value) ints() []int {
	if !v.isConstant() {
		failf("a shape or an index depends on the data or the weights")
	}
	ints := make([]int, len(v.data))
	for i, x := range v.data {
		ints[i] = int(min(max(x, -1<<40), 1<<40)) // exporters write the maximum int64 for an open-ended slice
	}
	return ints
}

// isFilledWith reports whether v is a constant whose elements all equal x.
func (v *value) isFilledWith(x float64) bool {
	return v.isConstant() && !slices.ContainsFunc(v.data, func(y float64) bool { return y != x })
}

// materialize returns v as the result of a step, which it emits if v is a constant.
func (c *compiler) materialize(v *value) *value {
	if !v.isConstant() {
		return v
	}
	if len(v.data) == 0 {
		failf("a tensor of shape %v is empty", v.shape)
	}
	c.reserveElements(len(v.data))
	shape, first := v.shape, v.data[0]
	if v.isFilledWith(first) {
		return c.emit(batchAxis{}, func(p nn.Params, _ []graph.Value) graph.Value { return p.Graph().Scalar(first).Broadcast(shape...) })
	}
	storage := make([]float32, len(v.data))
	for i, x := range v.data {
		storage[i] = float32(x)
	}
	return c.emit(batchAxis{}, func(p nn.Params, _ []graph.Value) graph.Value { return p.Graph().Read(storage, shape...) })
}
