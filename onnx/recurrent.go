package onnx

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// A cellType describes a recurrent operator.
type cellType struct {
	gates        []int   // the ONNX index of each of PyTorch's gates
	paddingInput float64 // a gate input that keeps a zero state at zero
	run          func(x, bIn, w, b graph.Value) graph.Value
}

var cellTypes = map[string]cellType{
	"LSTM": {[]int{0, 2, 3, 1}, -1e4, func(x, bIn, w, b graph.Value) graph.Value { return graph.LSTM(x.Add(bIn.Add(b)), w) }},
	"GRU":  {[]int{1, 0, 2}, 1e4, func(x, bIn, w, b graph.Value) graph.Value { return graph.GRU(x.Add(bIn), w, b) }},
}

func init() {
	for op := range cellTypes {
		operators[op] = node.recurrent
	}
}

func (n node) recurrent() *value {
	requireAttr(n, "layout", 0)
	requireAttr(n, "clip", 0.0)
	requireAttr(n, "input_forget", 0)
	backward, ok := map[string][]bool{"forward": {false}, "reverse": {true}, "bidirectional": {false, true}}[attr(n, "direction", "forward")]
	switch {
	case !ok || n.hasInput(4) || n.hasInput(7) || n.proto.Attrs["activations"] != nil || n.proto.Op == "GRU" && attr(n, "linear_before_reset", 0) == 0:
		failf("only PyTorch's form of it is supported, without packed sequences")
	case n.hasInput(5) && !n.in(5).isFilledWith(0) || n.hasInput(6) && !n.in(6).isFilledWith(0):
		failf("its initial state must be zero")
	}
	var all, last []*value
	for d, reversed := range backward {
		y := n.emitRecurrence(cellTypes[n.proto.Op], n.in(0), n.directionWeights(d), reversed)
		end := y.shape[0] - 1
		if reversed {
			end = 0
		}
		all, last = append(all, n.unsqueeze(y, 1)), append(last, n.slice(y, 0, end, end+1))
	}
	if len(n.proto.Outputs) > 1 {
		n.values[n.proto.Outputs[1]] = n.concat(0, last...)
	}
	return n.concat(1, all...)
}

// directionWeights returns the tensors of direction d in PyTorch's layout: weight_ih, weight_hh, bias_ih and bias_hh.
// This cancels the exporter's gate reordering, so that nothing is copied.
func (n node) directionWeights(d int) (tensors []*value) {
	selectDirection := func(i int) *value { return n.squeeze(n.slice(n.in(i), n.in(i).axis(0), d, d+1), 0) }
	order, w := cellTypes[n.proto.Op].gates, selectDirection(2)
	h := w.shape[w.axis(1)]
	biases := n.generateConstant([]int{2 * len(order) * h}, false, func([]int) float64 { return 0 })
	if n.hasInput(3) {
		biases = n.reshape(selectDirection(3), biases.shape)
	}
	for _, t := range append([]*value{selectDirection(1), w}, n.splitAxis(biases, 0, []int{len(order) * h, len(order) * h})...) {
		var parts []*value
		for _, gate := range order {
			parts = append(parts, n.slice(t, t.axis(0), gate*h, (gate+1)*h))
		}
		tensors = append(tensors, n.concat(0, parts...))
	}
	return tensors
}

// emitRecurrence runs a cell over x, [steps, n, features], from a zero state, and returns the hidden states. If the
// time axis is that of the input's tokens, padding leaves the state unchanged.
func (c *compiler) emitRecurrence(kind cellType, x *value, tensors []*value, reversed bool) *value {
	x = c.transpose(x, 1, 0, 2)
	c.rejectBatchAxis(x, 1, 2)
	if slices.ContainsFunc(tensors, (*value).isBatched) {
		failf("its weights depend on the data")
	}
	operands := append([]*value{x}, tensors...)
	padded := c.input.isInteger && x.isBatched() && slices.Equal(x.shape[:2], c.input.shape)
	if padded {
		operands = append(operands, c.input)
	}
	orient := func(x graph.Value) graph.Value { return x }
	if reversed {
		orient = reverseTime
	}
	y := c.emit(x.batchAxis, func(p nn.Params, in []graph.Value) graph.Value {
		x := orient(in[0]).MatMul(in[1].Transpose())
		if padded && reversed {
			x = graph.Where(orient(nn.Present(in[5]).Unsqueeze(-1)), x, p.Graph().Scalar(kind.paddingInput))
		}
		y := orient(kind.run(x, in[3], in[2], in[4]))
		if padded && !reversed {
			y = graph.Where(nn.Present(in[5]).Unsqueeze(-1), y, nn.LastStep(y, in[5]).Unsqueeze(1))
		}
		return y
	}, operands...)
	return c.transpose(y, 1, 0, 2)
}

// reverseTime reverses the time axis of x, [n, steps, features].
func reverseTime(x graph.Value) graph.Value {
	steps := x.Dim(1)
	reversal := x.Graph().Iota(steps).Neg().Shift(float64(steps - 1)).OneHot(steps)
	return x.Transpose().MatMul(reversal).Transpose()
}
