package onnx

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/starling/starling/internal/format/onnxpb"
)

// This file reads the metadata of PyTorch's dynamo exporter. Nodes from other exporters have none.

var (
	signatureLine = regexp.MustCompile(`(?m)^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^']*)'( persistent=False)?`)
	quoted        = regexp.MustCompile(`'([^']*)'`)
	atenCall      = regexp.MustCompile(`target=torch\.ops\.aten\.(\w+)\.\w+\]\(args = \((.*)\), kwargs`)
)

func findQuotedStrings(list string) (words []string) {
	for _, m := range quoted.FindAllStringSubmatch(list, -1) {
		words = append(words, m[1])
	}
	return words
}

// getModuleName returns the name of the PyTorch module that produced n, or else n's name.
func getModuleName(n *onnxpb.Node) string {
	if scopes := findQuotedStrings(n.Metadata["pkg.torch.onnx.name_scopes"]); len(scopes) >= 2 {
		return scopes[len(scopes)-2]
	}
	return n.Name
}

// describeNode names n, and the PyTorch module that produced it if either exporter has recorded that.
func describeNode(n *onnxpb.Node) string {
	module := getModuleName(n)
	if module == n.Name {
		module = strings.Join(parseScope(n.Name[:max(strings.LastIndexByte(n.Name, '/'), 0)]), ".")
	}
	if module == "" {
		return fmt.Sprintf("node %q", getNodeName(n))
	}
	return fmt.Sprintf("node %q of module %q", getNodeName(n), module)
}

// parseCall returns the ATen operator that n was translated from, such as "clamp", and its arguments. The name of a
// tensor argument starts with %.
func parseCall(n *onnxpb.Node) (operator string, arguments []string) {
	m := atenCall.FindStringSubmatch(n.Metadata["pkg.torch.onnx.fx_node"])
	if m == nil {
		return "", nil
	}
	return m[1], strings.FieldsFunc(m[2], func(r rune) bool { return strings.ContainsRune(", []", r) })
}

// removeRestriding removes the as_strided by which PyTorch gives a global average pool's result, [n, c, 1, 1], the
// strides of the channels-last layout. It changes no element, but is exported as a loop that computes indices for a Gather.
func (v *initializerTable) removeRestriding() {
	for _, n := range v.Nodes {
		operator, arguments := parseCall(n)
		if operator != "as_strided" || n.Op != "Gather" || len(n.Inputs) != 2 || len(arguments) != 9 {
			continue
		}
		size, strides, flatten := arguments[1:5], arguments[5:], v.producer[n.Inputs[0]]
		if strings.HasPrefix(arguments[0], "%mean") && size[2] == "1" && size[3] == "1" && strides[0] == size[1] && strides[1] == "1" &&
			flatten != nil && flatten.Op == "Reshape" && len(flatten.Inputs) == 2 {
			n.Op, n.Inputs = "Identity", []string{flatten.Inputs[0]}
		}
	}
}

// isArgument reports whether PyTorch passed the parameter or buffer with the given name to n's operator.
func (v *initializerTable) isArgument(n *onnxpb.Node, name string) bool {
	_, arguments := parseCall(n)
	return slices.ContainsFunc(arguments, func(argument string) bool { return v.targets[argument] == name })
}

// isLegacyExport reports whether the file is from PyTorch's legacy exporter.
func (v *initializerTable) isLegacyExport() bool { return v.Producer == "pytorch" && len(v.kinds) == 0 }

// detectOptimization reports whether the dynamo exporter's optimizer has changed the file: a new initializer, a rewritten
// layer, or a parameter that was passed to an operator and is no longer stored.
func (v *initializerTable) detectOptimization() bool {
	isNew := func(t *onnxpb.Tensor) bool { return v.kinds[t.Name] == "" }
	isRewritten := func(n *onnxpb.Node) bool {
		_, arguments := parseCall(n)
		return (n.Op == "Conv" || n.Op == "Gemm") && n.Metadata["pkg.torch.onnx.name_scopes"] == "" ||
			slices.ContainsFunc(arguments, func(argument string) bool {
				return v.kinds[v.targets[argument]] == "PARAMETER" && v.stored[v.targets[argument]] == nil
			})
	}
	return len(v.kinds) > 0 && (slices.ContainsFunc(v.Initializers, isNew) || slices.ContainsFunc(v.Nodes, isRewritten))
}
