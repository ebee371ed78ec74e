package onnx

import "cmp"

// PyTorch's dynamo exporter unrolls an LSTM or a GRU. This file matches the equations of each time step, and replaces
// its result by that of one fused layer, so that the unrolled steps become dead code. An unmatched pattern stays
// unrolled, which is correct but slower.

// matchGate matches the i-th of n equal slices, along the last axis, of a value that source matches.
func matchGate(i, n int, source pattern) pattern {
	return func(v *value) bool {
		s := v.slice
		return s.operand != nil && s.axis == v.rank()-1 && s.from == i*(s.to-s.from) && s.operand.shape[s.axis] == n*(s.to-s.from) && source(s.operand)
	}
}

// An unrolledStep is one time step of a recurrent layer in the file.
type unrolledStep struct {
	kind                  string
	input                 *value // the step's part of x·wᵀ + b
	w, b                  *value // weight_hh, transposed, and bias_hh
	hidden                *value // before the step
	cellBefore, cellAfter *value // an LSTM's cell state
}

// A fusedStep is one time step of a fused layer.
type fusedStep struct {
	unrolledStep
	states       *value
	t, direction int
}

// matchUnrolledStep returns the time step whose new hidden state is v.
func (c *compiler) matchUnrolledStep(v *value) (s unrolledStep, ok bool) {
	if v.node.Op != "Mul" && v.node.Op != "Add" {
		return s, false
	}
	var sum, candidate *value
	op, input := c.matchOp, capture(&s.input)
	recurrent := op("Add", op("MatMul", capture(&s.hidden), capture(&s.w)), capture(&s.b))
	if v.node.Op == "Mul" {
		s.kind = "LSTM"
		g := func(f string, i int) pattern {
			return op(f, matchGate(i, 4, capture(&sum, op("Add", recurrent, input))))
		}
		cell := op("Add", op("Mul", g("Sigmoid", 1), capture(&s.cellBefore)), op("Mul", g("Sigmoid", 0), g("Tanh", 2)))
		ok = op("Mul", g("Sigmoid", 3), op("Tanh", capture(&s.cellAfter, cell)))(v)
		return s, ok
	}
	s.kind = "GRU"
	g := func(i int) pattern {
		return op("Sigmoid", op("Add", matchGate(i, 3, recurrent), matchGate(i, 3, input)))
	}
	next := capture(&candidate, op("Tanh", op("Add", matchGate(2, 3, input), op("Mul", matchGate(2, 3, recurrent), g(0)))))
	ok = op("Add", op("Mul", op("Sub", capture(&s.hidden), next), g(1)), next)(v)
	return s, ok
}

// fuseRecurrence returns the fused layer's state if v is the hidden state of an unrolled layer, and otherwise v.
func (c *compiler) fuseRecurrence(v *value) *value {
	s, ok := c.matchUnrolledStep(v)
	if !ok {
		return v
	}
	var x, wIn, bIn *value
	part := s.input.root().slice
	if part.operand == nil || part.axis != 0 || part.to != part.from+1 || part.operand.rank() != 3 ||
		!c.matchOp("Add", c.matchOp("MatMul", capture(&x), capture(&wIn)), capture(&bIn))(part.operand) ||
		wIn.rank() != 2 || s.w.rank() != 2 || bIn.rank() != 1 || s.b.rank() != 1 {
		return v
	}
	current := fusedStep{unrolledStep: s, t: part.from, direction: 1}
	switch last, ok := c.fusedSteps[s.hidden.root()]; {
	case ok && last.t+last.direction == current.t && last.input.root().slice.operand == part.operand && last.cellAfter == s.cellBefore &&
		last.b == s.b && c.stripTranspose(last.w) == c.stripTranspose(s.w):
		current.states, current.direction = last.states, last.direction
	case s.hidden.isFilledWith(0) && (s.cellBefore == nil || s.cellBefore.isFilledWith(0)) && (current.t == 0 || part.to == x.shape[0]):
		if current.t > 0 {
			current.direction = -1
		}
		tensors := []*value{c.transpose(wIn, 1, 0), c.transpose(s.w, 1, 0), bIn, s.b}
		current.states = c.emitRecurrence(cellTypes[s.kind], x, tensors, current.direction < 0)
	default:
		return v
	}
	state := c.slice(current.states, 0, current.t, current.t+1)
	c.fusedSteps[state] = current
	return c.reshape(state, v.shape)
}

// stripTranspose returns the operand of v if v is a transpose, and otherwise v.
func (c *compiler) stripTranspose(v *value) (source *value) {
	c.matchOp("Transpose", capture(&source))(v)
	return cmp.Or(source, v)
}
