package onnx

import (
	"fmt"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

// This file connects the file's inputs and its first output to the task.

// bindInputs binds x, a batch of the dataset, to the file's inputs. The first is matched by index, and the others by name.
func (c *compiler) bindInputs(inputs []onnxpb.Value, x graph.Value) {
	first, task := inputs[0], c.task
	if len(first.Shape) < 2 && len(inputs) == 1 || len(first.Shape) == 0 || first.Shape[0] > 1<<16 {
		failf("its input has shape %v; the first axis must be the batch, and the others an example", first.Shape)
	}
	c.batchSize, c.steps = max(first.Shape[0], 1), []step{{Vertex: sourceVertex}}
	row := &value{shape: append([]int{c.batchSize}, task.Shape...), traced: x, batchAxis: batchAxis{x.Rank(), 1}}
	for i, in := range inputs {
		index, v := 0, row
		if i > 0 {
			index = 1 + slices.IndexFunc(task.Inputs[min(1, len(task.Inputs)):], func(given nn.NamedInput) bool { return given.Name == in.Name })
		}
		if i > 0 && index == 0 {
			failf("the data lacks its input %q of shape %v", in.Name, in.Shape)
		}
		if len(in.Shape) == 0 || max(in.Shape[0], 1) != c.batchSize {
			failf("its input %q has shape %v, but %q has %v; the first axis of each must be the batch", in.Name, in.Shape, first.Name, first.Shape)
		}
		if task.Inputs != nil {
			at := batchAxis{1 + len(task.Inputs[index].Shape), 1}
			v = c.emit(at, func(_ nn.Params, in []graph.Value) graph.Value { return task.SplitInputs(in[0])[index] }, row)
		}
		if _, v.isInteger = integerRanges[in.Type]; in.Type == onnxpb.Bool {
			v.isInteger = true
		}
		if i == 0 {
			c.input, c.isToken[in.Name] = v, true
		}
		c.types[in.Name], c.values[in.Name] = in.Type, c.reshapeInput(in, v)
	}
}

// reshapeInput checks that the data's value fits the file's input, and gives it that shape.
func (c *compiler) reshapeInput(in onnxpb.Value, v *value) *value {
	expected, actual := slices.Clone(in.Shape[1:]), v.shape[1:]
	for i := range expected {
		if expected[i] == 0 && len(expected) == len(actual) {
			expected[i] = actual[i]
		}
	}
	subject, isFlat := "it", len(expected) == 1 || len(actual) == 1
	if c.task.Inputs != nil {
		subject = fmt.Sprintf("its input %q", in.Name)
	}
	switch {
	case v == c.input && isTokens(in) && !slices.Equal(expected, actual):
		failf("%s reads %v tokens, but an example has %v; export it with an example of that length, or set data.max_length", subject, expected, actual)
	case countElements(expected) != countElements(actual) || !isFlat && !slices.Equal(withoutOnes(expected), withoutOnes(actual)):
		failf("%s reads examples of shape %v, but the data's have %v; export it with one of those, or set data.shape", subject, expected, actual)
	}
	return c.reshape(v, append([]int{c.batchSize}, expected...))
}

// bindOutput converts the file's output to the shape and the logits that the loss requires.
func (c *compiler) bindOutput(out *value) *value {
	if last := out.root(); last.logits != nil && c.task.Target != nn.Real && c.task.Target != nn.Survival {
		out, c.removedActivation = c.reshape(last.logits, out.shape), last.activation
	}
	if !out.isBatched() {
		failf("its output does not depend on its input")
	}
	shape, expected := c.exampleShape(out), c.task.Outputs
	switch {
	case c.task.LabelShape != nil: // package fl checks this shape against the labels'
		c.isClassAxisLast = c.task.Target == nn.Classes && shape[len(shape)-1] == expected && c.isLinearOutput(out)
		if axis := max(out.rank()-out.batchAxis.fromEnd, 0); c.batchSize > 1 && shape[axis] == 1 {
			shape = slices.Delete(slices.Clone(shape), axis, axis+1)
		} else if shape[0] == 1 {
			shape = shape[1:]
		}
		return c.reshapeExamples(out, batchAxis{1 + len(shape), 1}, append([]int{1}, shape...))
	case countElements(shape) > expected && len(withoutOnes(shape)) == 1 && c.task.Target == nn.Classes:
		failf("it has %d outputs, but the data has %d classes; if that is intended, set model.classes: %[1]d", countElements(shape), expected)
	case countElements(shape) == 1 && expected == 2 && c.task.Target == nn.Classes:
		failf("it has one output for two classes; set train.loss: bce")
	case countElements(shape) != expected || len(withoutOnes(shape)) > 1:
		failf("it gives each example outputs of shape %v, but the data and the loss need [%d]", withoutOnes(shape), expected)
	}
	return c.reshape(out, []int{c.batchSize, expected})
}

// isLinearOutput reports whether the last axis of v is the output of a linear layer.
func (c *compiler) isLinearOutput(v *value) bool {
	m := &matcher{compiler: c}
	isLinear := func(v *value) bool { return v.node != nil && v.node.Op == "MatMul" && c.steps[v.step].IsLinear }
	isGemm := func(v *value) bool { return v.node != nil && v.node.Op == "Gemm" }
	return m.matchAny(isLinear, isGemm, m.matchCommutative("Add", isLinear, capture(&m.x)))(v.root())
}
