package onnx

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

// ONNX has no notion of a gradient. This file recovers where PyTorch stops one.

var (
	// The dynamo exporter inlines each no_grad or autocast block from generated code, which its stack traces then show.
	inlinedBlock = regexp.MustCompile(`^File "<eval_with_key>\.(\d+)", line \d+, in forward\n.*torch\.ops\.`)
	// Only an autocast block has numbered arguments.
	autocastArgument = regexp.MustCompile(`\barg\d+_1\b`)
	detachArgument   = regexp.MustCompile(`^%detach(_\d+)?$`)
)

// findDetached returns the nodes whose outputs have no gradient in PyTorch.
func (v *initializerTable) findDetached() map[*onnxpb.Node]bool {
	detached, blocks, isAutocast := map[*onnxpb.Node]bool{}, map[*onnxpb.Node]string{}, map[string]bool{}
	for _, n := range v.Nodes {
		operator, _ := parseCall(n)
		detached[n] = operator == "detach"
		trace := n.Metadata["pkg.torch.onnx.stack_trace"]
		if m := inlinedBlock.FindStringSubmatch(trace); m != nil {
			blocks[n], isAutocast[m[1]] = m[1], isAutocast[m[1]] || autocastArgument.MatchString(trace)
		}
	}
	for n, block := range blocks {
		detached[n] = detached[n] || !isAutocast[block]
	}
	return detached
}

// A difference is the inner Sub of x + (q − x) or x − (x − q).
type difference struct {
	x, q     string
	isShared bool // other nodes read it too
}

// findStraightThroughCandidates returns the differences that a straight-through estimator would detach, which the
// legacy exporter does not record.
func (v *initializerTable) findStraightThroughCandidates() map[*onnxpb.Node]difference {
	differences, useCounts := map[*onnxpb.Node]difference{}, map[string]int{}
	for _, n := range v.Nodes {
		for _, name := range n.Inputs {
			useCounts[name]++
		}
	}
	for _, n := range v.Nodes {
		for slot, name := range n.Inputs {
			inner := v.producer[name]
			if !v.isLegacyExport() || len(n.Inputs) != 2 || inner == nil || inner.Op != "Sub" || len(inner.Inputs) != 2 {
				continue
			}
			if x := n.Inputs[1-slot]; n.Op == "Add" && inner.Inputs[1] == x {
				differences[inner] = difference{x, inner.Inputs[0], useCounts[name] > 1}
			} else if n.Op == "Sub" && slot == 1 && inner.Inputs[0] == x {
				differences[inner] = difference{x, inner.Inputs[1], useCounts[name] > 1}
			}
		}
	}
	return differences
}

var (
	// stepFunctions have a gradient of zero.
	stepFunctions = []string{"Round", "Floor", "Ceil", "Sign"}
	// nonDifferentiable operators have no gradient.
	nonDifferentiable = []string{"Shape", "Size", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf", "ArgMax", "ArgMin"}
)

// checkGradients rejects a file whose gradient is ambiguous or zero. hasTrainedList reports whether model.trained is
// set.
func (v *initializerTable) checkGradients(hasTrainedList bool) {
	passesGradient := func(n *onnxpb.Node) bool { return !v.detached[n] && !slices.Contains(nonDifferentiable, n.Op) }
	requiresGradient := map[string]bool{}
	for name, w := range v.weights {
		requiresGradient[name] = w.Role == nn.Trained
	}
	for reference, name := range v.references {
		requiresGradient[reference] = requiresGradient[name]
	}
	hasNonzeroGradient, differences := maps.Clone(requiresGradient), v.findStraightThroughCandidates()
	for _, n := range v.Nodes {
		if d, ok := differences[n]; ok {
			// If q is piecewise constant, the sum has a gradient only if the difference is detached.
			isQuantized := !hasNonzeroGradient[d.q]
			if v.detached[n] = isQuantized && !d.isShared; isQuantized == d.isShared && (requiresGradient[d.x] || !isQuantized) {
				v.reject("node %q is the difference in x + (q - x), and the file does not record whether it is detached; %s", getNodeName(n), dynamoExportAdvice)
			}
		}
		_, arguments := parseCall(n)
		isTrained := slices.ContainsFunc(n.Inputs, func(name string) bool { return requiresGradient[name] })
		isRemoved := func(argument string) bool {
			return detachArgument.MatchString(argument) && v.producer[argument[1:]] == nil
		}
		if isTrained && slices.ContainsFunc(arguments, isRemoved) {
			v.reject("the exporter has removed a detach() before node %q, so the gradient would flow; %s", getNodeName(n), dynamoExportAdvice)
		}
		for _, name := range n.Outputs {
			requiresGradient[name] = isTrained && passesGradient(n)
			hasNonzeroGradient[name] = passesGradient(n) && !slices.Contains(stepFunctions, n.Op) &&
				slices.ContainsFunc(n.Inputs, func(name string) bool { return hasNonzeroGradient[name] })
		}
	}

	receivesGradient := map[string]bool{v.Outputs[0].Name: true}
	var steps []*onnxpb.Node
	for _, n := range slices.Backward(v.Nodes) {
		switch {
		case !passesGradient(n) || !slices.ContainsFunc(n.Outputs, func(name string) bool { return receivesGradient[name] }):
		case slices.Contains(stepFunctions, n.Op):
			steps = append(steps, n)
		default:
			for _, name := range n.Inputs {
				receivesGradient[name] = true
			}
		}
	}
	for _, n := range steps {
		if slices.ContainsFunc(n.Inputs, func(name string) bool { return requiresGradient[name] && !receivesGradient[name] }) {
			v.reject("%s in node %q has a gradient of zero, and an export loses a custom backward pass; "+
				"write a straight-through estimator as x + (f(x) - x).detach(), or detach its input", n.Op, getNodeName(n))
		}
	}
	if !requiresGradient[v.Outputs[0].Name] {
		v.reject("its output has no gradient; remove no_grad or detach() from the end of the network")
	}
	if v.isLegacyExport() && !hasTrainedList {
		v.rejectAmbiguousTensors(receivesGradient)
	}
}

// rejectAmbiguousTensors rejects the tensors that would receive a gradient as parameters, but may be buffers.
func (v *initializerTable) rejectAmbiguousTensors(receivesGradient map[string]bool) {
	var ambiguous []string
	for _, n := range v.Nodes {
		for _, name := range n.Inputs {
			t, w := v.stored[name], v.weights[name]
			if t == nil || !t.Type.IsFloat() || !receivesGradient[name] || w != nil && w.Role != nn.Frozen || slices.Contains(ambiguous, name) {
				continue
			}
			if values, err := onnxpb.DecodeValues[float32](t); err == nil && isFinite(values) {
				ambiguous = append(ambiguous, name)
			}
		}
	}
	if ambiguous != nil {
		v.reject("the file does not say which of these are parameters: %s; list the parameters in model.trained, "+
			"or set model.trained: [] if all are buffers", strings.Join(ambiguous, ", "))
	}
}

// isHardTanh reports whether a Clip came from hardtanh or ReLU6, whose gradient at a bound is 0. That of torch.clamp
// is 1.
func (n node) isHardTanh(low, high float64) bool {
	if operator, _ := parseCall(n.proto); operator != "" {
		return !strings.HasPrefix(operator, "clamp") && operator != "clip"
	}
	// Without constant folding, the legacy exporter casts the bounds of clamp and not those of hardtanh.
	isUnfolded := n.isLegacyExport() && len(n.Inputs) > 1
	isConstant := func(slot int) bool {
		return n.hasInput(slot) && n.producer[n.proto.Inputs[slot]] != nil && n.producer[n.proto.Inputs[slot]].Op == "Constant"
	}
	return low == 0 && high == 6 || isUnfolded && isConstant(1) && isConstant(2)
}

// matchGradient returns the binary operator f with PyTorch's gradient.
func (n node) matchGradient(f elementwiseOp) elementwiseOp {
	op, inputs, trace := n.proto.Op, n.proto.Inputs, f.trace
	switch operator, _ := parseCall(n.proto); {
	case op == "Sub" && n.isLegacyExport() && len(inputs) == 2 && inputs[0] == inputs[1]: // x − x.detach()
		f.trace = func(x []graph.Value) graph.Value { return x[0].Sub(x[1].Detach()) }
	case op == "Min" && operator == "relu6":
		f.trace = func(x []graph.Value) graph.Value { return x[1].Min(x[0]) }
	case (op == "Max" || op == "Min") && n.Producer == "pytorch" && !strings.HasPrefix(operator, "clamp"): // equal operands share the gradient
		f.trace = func(x []graph.Value) graph.Value {
			return trace(x).Scale(0.5).Add(trace([]graph.Value{x[1], x[0]}).Scale(0.5))
		}
	}
	return f
}

// getPaddingIndex returns the padding_idx of the embedding that a Gather came from. That row gets no gradient.
func (n node) getPaddingIndex() (row int, ok bool) {
	operator, arguments := parseCall(n.proto)
	if operator != "embedding" || len(arguments) < 3 {
		return 0, false
	}
	row, err := strconv.Atoi(arguments[2])
	return row, err == nil && row >= 0
}
