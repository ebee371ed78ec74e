package onnx

import (
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"

	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A weight is an initializer that belongs to the model's state. The other initializers are constants.
type weight struct {
	nn.Spec
	values []float32
	init   nn.Init
}

// buildInit returns the file's values, or under reinitialize the normal distribution that fits them.
func (w *weight) buildInit(reinitialize bool) nn.Init {
	if !reinitialize || w.Role != nn.Trained || len(w.values) == 0 || slices.Min(w.values) == slices.Max(w.values) {
		return nn.Init{Values: w.values}
	}
	var mean, squares float64
	for _, x := range w.values {
		mean += float64(x)
	}
	mean /= float64(len(w.values))
	for _, x := range w.values {
		squares += float64((float64(x) - mean) * (float64(x) - mean))
	}
	return nn.Init{Mean: mean, StdDev: math.Sqrt(squares / float64(len(w.values)-1))}
}

// An initializerTable classifies a file's initializers. ONNX does not mark parameters, and an exporter may have renamed
// or merged them, so it uses PyTorch's metadata, then names, then the consuming operators.
type initializerTable struct {
	onnxpb.Model
	stored   map[string]*onnxpb.Tensor
	weights  map[string]*weight
	producer map[string]*onnxpb.Node
	detached map[*onnxpb.Node]bool

	// From the dynamo exporter only:
	kinds        map[string]string   // by PyTorch's name: PARAMETER, BUFFER or CONSTANT_TENSOR
	targets      map[string]string   // PyTorch's name, by that of the argument, such as %p_fc_weight
	sources      map[string][]string // the tensors that a constant was folded from
	missingCount int                 // parameters that are no longer in the file under their own names
	isOptimized  bool

	isCopy     map[string]bool   // copies of merged tensors
	references map[string]string // from a module's name for a tied tensor to the stored name
	aliases    map[string]string // from a further name in the state_dict to the stored name

	trainingError error
}

var (
	generatedName  = regexp.MustCompile(`^(onnx::|val_\d|/|\d+$)`)
	rearrangedName = regexp.MustCompile(`^(val|t|transpose|permute|view|unsqueeze|squeeze)(_\d+)?$`)
	parameterName  = regexp.MustCompile(`(^|[._])(weight|bias)(_\w+)?(#\d+)?$`)
)

// newInitializerTable copies the file's nodes, which classification and pruning modify.
func newInitializerTable(file *onnxpb.Model) *initializerTable {
	v := &initializerTable{
		Model: *file, stored: map[string]*onnxpb.Tensor{}, weights: map[string]*weight{}, producer: map[string]*onnxpb.Node{},
		kinds: map[string]string{}, targets: map[string]string{}, sources: map[string][]string{},
		isCopy: map[string]bool{}, references: map[string]string{}, aliases: map[string]string{},
	}
	v.Nodes = nil
	for _, n := range file.Nodes {
		n = new(*n)
		n.Inputs, v.Nodes = slices.Clone(n.Inputs), append(v.Nodes, n)
		for _, name := range n.Outputs {
			v.producer[name] = n
		}
	}
	for _, t := range file.Initializers {
		v.stored[t.Name] = t
	}
	for _, m := range signatureLine.FindAllStringSubmatch(file.Metadata["pkg.torch.export.ExportedProgram.graph_signature"], -1) {
		argument, kind, name, isTransient := m[1], m[2], m[3], m[4] != ""
		if v.kinds[name], v.targets["%"+argument] = kind, name; isTransient {
			v.kinds[name] = "CONSTANT_TENSOR"
		}
		if kind == "PARAMETER" && v.stored[name] == nil {
			v.missingCount++
		}
	}
	for _, value := range file.Values {
		v.sources[value.Name] = findQuotedStrings(value.Metadata["pkg.onnxscript.optimizer.folded_from"])
	}
	v.isOptimized, v.detached = v.detectOptimization(), v.findDetached()
	return v
}

// reject records the first reason not to start a run. The network still compiles, so that a stored run can predict.
func (v *initializerTable) reject(format string, args ...any) {
	if v.trainingError == nil {
		v.trainingError = fmt.Errorf(format, args...)
	}
}

// isDerived reports whether a tensor was folded from buffers and constants alone.
func (v *initializerTable) isDerived(name string) bool {
	hasSource := func(kinds ...string) bool {
		return slices.ContainsFunc(v.sources[name], func(source string) bool { return slices.Contains(kinds, v.kinds[source]) })
	}
	return hasSource("BUFFER", "CONSTANT_TENSOR") && !hasSource("PARAMETER")
}

// matchesPattern reports whether an entry of model.trained is a tensor's name, its layer, or a pattern that matches it.
func matchesPattern(pattern, name string) bool {
	matches, _ := path.Match(pattern, name) // package fl rejects a malformed pattern
	return matches || nn.Spec{Name: name}.Within(pattern)
}

// classify finds the weights. It trains those that m.Trained names unconditionally, and those that its patterns match
// unless the file shows that they are not parameters.
func (v *initializerTable) classify(m Model) error {
	for _, pattern := range m.Trained {
		if !slices.ContainsFunc(v.Initializers, func(t *onnxpb.Tensor) bool { return t.Type.IsFloat() && matchesPattern(pattern, t.Name) }) {
			return option.Errorf("trained", "the file has no floating-point tensor %q", pattern)
		}
	}
	v.untieAliases()
	if v.missingCount > 0 {
		v.untieUses(m.isUntied)
	}
	remainingBytes := maxBytes
	for _, n := range v.Nodes {
		for slot, name := range n.Inputs {
			t := v.stored[name]
			if t == nil || !t.Type.IsFloat() {
				continue
			}
			role, ok := v.inferRole(n, slot)
			isAmbiguous := ok && role == nn.Frozen && v.isLegacyExport()
			if slices.ContainsFunc(m.Trained, func(pattern string) bool { return pattern == name || isAmbiguous && matchesPattern(pattern, name) }) {
				role, ok = nn.Trained, true
			}
			if w := v.weights[name]; w != nil && ok && w.Role == nn.Frozen {
				w.Role = role
			}
			if !ok || v.weights[name] != nil {
				continue
			}
			if remainingBytes -= len(t.Raw); remainingBytes < 0 || len(v.weights) == maxTensors {
				return fmt.Errorf("the weights exceed the limit of %d tensors and 2 GiB", maxTensors)
			}
			if err := v.addWeight(t, role); err != nil {
				return err
			}
		}
	}
	if v.isOptimized {
		v.checkOptimizedExport()
	}
	if v.isLegacyExport() {
		v.checkLegacyExport()
		v.findLegacyAliases()
	}
	v.checkGradients(m.Trained != nil)
	return nil
}

func (v *initializerTable) addWeight(t *onnxpb.Tensor, role nn.Role) error {
	values, err := onnxpb.DecodeValues[float32](t)
	switch {
	case err != nil:
		return err
	case isFinite(values):
		v.weights[t.Name] = &weight{Spec: nn.Spec{Name: t.Name, Shape: t.Shape, Role: role}, values: values}
	case role != nn.Frozen && !v.mayBeBuffer(t.Name, values): // a mask may be infinite, and stays a constant
		return fmt.Errorf("tensor %q holds NaN or infinity", t.Name)
	}
	return nil
}

func isFinite(values []float32) bool {
	return !slices.ContainsFunc(values, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) })
}

// mayBeBuffer reports whether a tensor that is not finite can be a mask, although it has a name such as attn.bias.
func (v *initializerTable) mayBeBuffer(name string, values []float32) bool {
	return v.kinds[name] == "" && !slices.ContainsFunc(values, func(x float32) bool { return x != 0 && !math.IsInf(float64(x), -1) })
}

// inferRole returns the role of the initializer that n reads in a slot, or false for a constant.
func (v *initializerTable) inferRole(n *onnxpb.Node, slot int) (nn.Role, bool) {
	name := n.Inputs[slot]
	switch kind := v.kinds[name]; {
	case n.Op == "BatchNormalization" && slot >= 3:
		return nn.Buffer, true
	case kind == "PARAMETER":
		return nn.Trained, true
	case kind != "":
		return nn.Frozen, kind == "BUFFER"
	case len(v.kinds) > 0:
		return nn.Trained, v.missingCount > 0 && !v.isDerived(name) && (v.isParameterSlot(n, slot) || parameterName.MatchString(name))
	case parameterName.MatchString(name) || v.isParameterSlot(n, slot):
		return nn.Trained, true
	}
	return nn.Frozen, v.Producer == "pytorch" && !generatedName.MatchString(name)
}

// isParameterSlot reports whether a layer would have a parameter in the given slot of n.
func (v *initializerTable) isParameterSlot(n *onnxpb.Node, slot int) bool {
	switch n.Op {
	case "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "LayerNormalization", "RMSNormalization", "GroupNormalization", "BatchNormalization":
		return slot > 0
	case "LSTM", "GRU":
		return slot >= 1 && slot <= 3
	case "Gather":
		return slot == 0
	case "Mul": // the scale of a group norm
		return slot == 1 && v.hasProducers(n, "Reshape", "InstanceNormalization")
	case "Add":
		return slot == 1 && (v.hasProducers(n, "MatMul") && v.Producer != "pytorch" || v.hasProducers(n, "Mul", "Reshape", "InstanceNormalization"))
	}
	return false
}

// hasProducers reports whether n's first input comes from ops[0], whose first input comes from ops[1], and so on.
func (v *initializerTable) hasProducers(n *onnxpb.Node, ops ...string) bool {
	for _, op := range ops {
		if len(n.Inputs) == 0 {
			return false
		}
		if n = v.producer[n.Inputs[0]]; n == nil || n.Op != op {
			return false
		}
	}
	return true
}
