package onnx

import (
	"maps"
	"slices"
	"strings"

	"github.com/starling/starling/nn"
)

// This file detects exports for inference, which compute the module's outputs but would train another model.

const (
	dynamoExportAdvice = `export it with torch.onnx.export(net, (example,), "net.onnx", optimize=False), with the batch norms in eval mode`
	legacyExportAdvice = dynamoExportAdvice + `, or with dynamo=False, do_constant_folding=False, keep_initializers_as_inputs=True, ` +
		`training=torch.onnx.TrainingMode.PRESERVE`
)

// checkOptimizedExport requires each parameter and batch norm of the module to be in the file exactly once.
func (v *initializerTable) checkOptimizedExport() {
	copyCounts, mixed := map[string]int{}, map[string]bool{}
	for name, t := range v.stored {
		w := v.weights[name]
		if w == nil && !t.Type.IsFloat() { // such as the shape of a parameter
			continue
		}
		parameters := slices.DeleteFunc(slices.Clone(v.sources[name]), func(source string) bool { return v.kinds[source] != "PARAMETER" })
		if base, _, isCopy := strings.Cut(name, "#"); isCopy {
			mixed[base] = true
		}
		for _, source := range parameters {
			copyCounts[source]++
			mixed[source] = mixed[source] || len(parameters) > 1 || w == nil || w.Role != nn.Trained || !rearrangedName.MatchString(name)
		}
	}
	var norms, parameters []string
	for _, name := range slices.Sorted(maps.Values(v.targets)) {
		if v.stored[name] != nil || v.aliases[name] != "" {
			copyCounts[name]++
		}
		switch {
		case copyCounts[name] == 0 && v.kinds[name] == "BUFFER" && getCounterName(name) != "":
			norms = append(norms, nn.Spec{Name: name}.Layer())
		case v.kinds[name] == "PARAMETER" && (copyCounts[name] != 1 || mixed[name]):
			parameters = append(parameters, name)
		}
	}
	if norms != nil {
		v.reject("the exporter has folded batch norm %s into the layer before it, so another model would train; %s", formatNames(norms), dynamoExportAdvice)
	}
	if parameters != nil {
		v.reject("the exporter has folded, merged or removed parameter %s, so another model would train; %s", formatNames(parameters), dynamoExportAdvice)
	}
}

// checkLegacyExport rejects the weights that the legacy exporter's constant folding has computed from several
// parameters, or may have copied from one.
func (v *initializerTable) checkLegacyExport() {
	for _, n := range v.Nodes {
		if (n.Op == "Conv" || n.Op == "ConvTranspose") && len(n.Inputs) > 1 && v.weights[n.Inputs[1]] != nil && generatedName.MatchString(n.Inputs[1]) {
			v.reject("the exporter has folded batch norm, or another function of the weights, into node %q, so another model would train; %s",
				getNodeName(n), legacyExportAdvice)
		}
	}
	names := slices.Sorted(maps.Keys(v.weights))
	for _, name := range names {
		w := v.weights[name]
		if !generatedName.MatchString(name) || len(w.values) == 0 || slices.Min(w.values) == slices.Max(w.values) {
			continue
		}
		if v.isCopy[name] || slices.ContainsFunc(names, func(other string) bool { return other != name && isTranspose(w, v.weights[other]) }) {
			v.reject("constant folding has made %s a copy of another tensor, and the file does not say whether they are tied; %s", name, legacyExportAdvice)
		}
	}
}

func isTranspose(a, b *weight) bool {
	if len(a.Shape) != 2 || !slices.Equal(b.Shape, []int{a.Shape[1], a.Shape[0]}) {
		return false
	}
	for i, x := range a.values {
		if x != b.values[i%a.Shape[1]*a.Shape[0]+i/a.Shape[1]] {
			return false
		}
	}
	return true
}
