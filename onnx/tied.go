package onnx

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

// A file stores one tensor both where modules share it (it is tied) and where the exporter deduplicated equal tensors
// (they are merged). This file distinguishes the two, and recovers their state_dict names.

func (v *initializerTable) copyTensor(from, to string) {
	t := *v.stored[from]
	t.Name = to
	v.stored[to], v.sources[to], v.isCopy[to] = &t, v.sources[from], true
}

// untieAliases undoes the legacy exporter's merging. It keeps one of several equal tensors, and an Identity for each
// of the others.
func (v *initializerTable) untieAliases() {
	v.Nodes = slices.DeleteFunc(v.Nodes, func(n *onnxpb.Node) bool {
		alias := n.Op == "Identity" && strings.HasPrefix(n.Name, "Identity_") &&
			len(n.Inputs) == 1 && len(n.Outputs) == 1 && v.stored[n.Inputs[0]] != nil
		if alias {
			v.copyTensor(n.Inputs[0], n.Outputs[0])
		}
		return alias
	})
}

// untieUses undoes the dynamo exporter's merging: each module that uses a tensor gets its own name for it. Where the
// tensor is tied, that name is a reference to it, or a copy if isUntied is set.
func (v *initializerTable) untieUses(isUntied bool) {
	type use struct{ tensor, module, leaf string }
	copies, count := map[use]string{}, map[string]int{}
	for _, n := range v.Nodes {
		for slot, name := range n.Inputs {
			if t := v.stored[name]; t == nil || !t.Type.IsFloat() {
				continue
			}
			if role, ok := v.inferRole(n, slot); !ok || role == nn.Frozen {
				continue
			}
			u := use{name, getModuleName(n), getLeafName(n, slot)}
			if copies[u] == "" {
				own := joinName(u.module, u.leaf)
				if isUntied {
					own = u.module + "." + u.leaf
					v.reject("this run trained separate copies of the file's tied weights, so it can be exported but not resumed; start a new run")
				}
				isTied := !isUntied && (!v.isOptimized || v.isArgument(n, name) && !v.isArgument(n, own))
				switch {
				case count[name] == 0:
					copies[u] = name
				case v.kinds[own] != "" && v.stored[own] == nil:
					copies[u] = own
				default:
					copies[u] = fmt.Sprintf("%s#%d", name, count[name]+1)
					v.kinds[copies[u]] = v.kinds[name]
				}
				if isTied {
					v.addAlias(v.findMissingName(u.module, u.leaf, name), name)
				}
				if count[name]++; copies[u] != name && isTied {
					v.references[copies[u]] = name
				} else if copies[u] != name {
					v.copyTensor(name, copies[u])
				}
			}
			n.Inputs[slot] = copies[u]
		}
	}
}

// findMissingName returns the name, missing from the file, under which module holds the stored tensor, or "".
func (v *initializerTable) findMissingName(module, leaf, stored string) string {
	if (nn.Spec{Name: stored}).Layer() == module {
		return ""
	}
	candidates := slices.DeleteFunc(slices.Collect(maps.Values(v.targets)), func(name string) bool {
		return (nn.Spec{Name: name}).Layer() != module || v.kinds[name] != v.kinds[stored] || v.stored[name] != nil
	})
	switch own := joinName(module, leaf); {
	case slices.Contains(candidates, own):
		return own
	case len(candidates) == 1 && v.kinds[stored] == "PARAMETER":
		return candidates[0]
	}
	return ""
}

func (v *initializerTable) addAlias(alias, name string) {
	if alias != "" && v.stored[alias] == nil {
		v.aliases[alias] = name
	}
}

// getCounterName returns the name of the num_batches_tracked beside a running_mean, or "" for any other name.
func getCounterName(mean string) string {
	if layer, ok := strings.CutSuffix(mean, "running_mean"); ok {
		return layer + "num_batches_tracked"
	}
	return ""
}

// getLeafName returns the last part of the name that n's module would have for the input in slot.
func getLeafName(n *onnxpb.Node, slot int) string {
	if strings.HasSuffix(n.Op, "Normalization") && slot > 0 && slot < 5 {
		return []string{"weight", "bias", "running_mean", "running_var"}[slot-1]
	}
	return n.Inputs[slot][strings.LastIndexByte(n.Inputs[slot], '.')+1:]
}

func joinName(module, leaf string) string { return strings.TrimPrefix(module+"."+leaf, ".") }

var (
	// repeatedCall is the suffix of a module's scope from its second call on.
	repeatedCall = regexp.MustCompile(`_\d+$`)
	// layerOperators are those that the legacy exporter writes for Linear, Conv, Embedding and the norms.
	layerOperators = []string{"Gemm", "MatMul", "Transpose", "Add", "Conv", "ConvTranspose", "Gather", "BatchNormalization", "LayerNormalization"}
)

// findLegacyAliases finds the layers that read another module's tensor. The legacy exporter keeps no list of
// parameters, but names each node after the modules that were called, as in /decoder/output/MatMul.
func (v *initializerTable) findLegacyAliases() {
	nodesByScope, isComposite := map[string][]*onnxpb.Node{}, map[string]bool{}
	for _, n := range v.Nodes {
		scope := n.Name[:max(strings.LastIndexByte(n.Name, '/'), 0)]
		nodesByScope[scope] = append(nodesByScope[scope], n)
		isComposite[scope] = isComposite[scope] || !slices.Contains(layerOperators, n.Op)
		isComposite[scope[:max(strings.LastIndexByte(scope, '/'), 0)]] = true
	}
	for _, scope := range slices.Sorted(maps.Keys(nodesByScope)) {
		if !isComposite[scope] {
			v.findLayerAliases(parseScope(scope), nodesByScope[scope])
		}
	}
}

func (v *initializerTable) findLayerAliases(path []string, nodes []*onnxpb.Node) {
	firstCall := make([]string, len(path))
	for i, part := range path {
		firstCall[i] = repeatedCall.ReplaceAllString(part, "")
	}
	module, foreign := strings.Join(firstCall, "."), map[string]string{}
	var isRepeat, ownsTensor bool
	for _, n := range nodes {
		for slot, name := range n.Inputs {
			layer := nn.Spec{Name: name}.Layer()
			switch {
			case v.weights[name] == nil || generatedName.MatchString(name):
			case isSubsequence(path, strings.Split(layer, ".")):
				module, ownsTensor = layer, true
			case isSubsequence(firstCall, strings.Split(layer, ".")):
				isRepeat = true
			case getLeafName(n, slot) == "bias":
				foreign["bias"] = name
			case v.weights[name].Role != nn.Buffer:
				foreign["weight"] = name
			}
		}
	}
	if isRepeat && !ownsTensor {
		return
	}
	for leaf, name := range foreign {
		v.addAlias(joinName(module, leaf), name)
	}
}

// parseScope returns the parts of a module's name. A numbered child repeats its parent, as in /features/features.0.
func parseScope(scope string) (path []string) {
	var parent string
	for segment := range strings.SplitSeq(strings.TrimPrefix(scope, "/"), "/") {
		rest, _ := strings.CutPrefix(segment, repeatedCall.ReplaceAllString(parent, "")+".")
		path, parent = append(path, strings.Split(rest, ".")...), segment
	}
	return path
}

// isSubsequence reports whether name has all parts of path in order. A scope omits containers such as ModuleDict.
func isSubsequence(path, name []string) bool {
	for _, part := range name {
		if len(path) > 0 && path[0] == part {
			path = path[1:]
		}
	}
	return len(path) == 0
}

// buildStateDict returns the aliases, and the named tensors of the file that are not weights.
func (v *initializerTable) buildStateDict() nn.StateDict {
	var constants []nn.Tensor
	for _, t := range v.Initializers {
		isState := v.kinds[t.Name] == "PARAMETER" || v.kinds[t.Name] == "BUFFER" || v.isLegacyExport() && !generatedName.MatchString(t.Name)
		if !isState || v.weights[t.Name] != nil || strings.HasSuffix(t.Name, "num_batches_tracked") {
			continue
		}
		values, err := onnxpb.DecodeValues[float32](t)
		isInexact := func(x float32) bool {
			return math.IsNaN(float64(x)) || !t.Type.IsFloat() && max(x, -x) >= maxExactInteger
		}
		if err != nil || slices.ContainsFunc(values, isInexact) {
			continue
		}
		constant := nn.New(t.Name, values, t.Shape...).Tensors()[0]
		if constant.Role = nn.Frozen; !t.Type.IsFloat() {
			constant.Role = nn.Counter
		}
		constants = append(constants, constant)
	}
	return nn.StateDict{Aliases: v.aliases, Constants: nn.Of(constants...)}
}
