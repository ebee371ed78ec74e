package operator

import (
	"slices"

	"github.com/starling/starling/nn"
)

// A Vertex is what the split into an encoder and a head needs to know of one operation.
type Vertex struct {
	Operands  []int    // indices of earlier vertices
	Weight    *nn.Spec // the tensor that it reads, if any
	IsSource  bool     // it is an input or a random sample, which a head cannot compute again
	IsBatched bool     // it depends on the examples
	IsLinear  bool     // it multiplies the examples by weights
}

// A Topology lists a network's operations in dependency order.
type Topology []Vertex

// NoCut is the cut of a subgraph that starts at the network's inputs.
const NoCut = -1

// Extract returns the vertices, in order, that compute the outputs from the vertex cut. isClosed reports whether they
// need no source before it.
func (t Topology) Extract(cut int, outputs ...int) (live []int, isClosed bool) {
	isNeeded := make([]bool, len(t))
	for _, output := range outputs {
		isNeeded[output] = true
	}
	isClosed = true
	for i, v := range slices.Backward(t) {
		if isNeeded[i] && i != cut {
			live, isClosed = append(live, i), isClosed && (!v.IsSource || i > cut && !v.IsBatched)
			for _, operand := range v.Operands {
				isNeeded[operand] = true
			}
		}
	}
	slices.Reverse(live)
	return live, isClosed
}

// FindLastLinear returns the input of the last linear layer that no connection bypasses, or else NoCut.
func (t Topology) FindLastLinear(output int) (cut int) {
	const maxAttempts = 16
	live, _ := t.Extract(NoCut, output)
	live = slices.DeleteFunc(live, func(i int) bool { return !t[i].IsLinear })
	for _, i := range slices.Backward(live[max(len(live)-maxAttempts, 0):]) {
		if cut := t.findBatchedOperand(i); t.isValidCut(cut, output) {
			return cut
		}
	}
	return NoCut
}

// FindLayerInput returns the input of the first operation that applies a layer's tensors to the examples, or NoCut if
// there is none. isValid reports whether no connection bypasses it.
func (t Topology) FindLayerInput(output int, layer string) (cut int, isValid bool) {
	live, _ := t.Extract(NoCut, output)
	usesLayer := make([]bool, len(t))
	for _, i := range live {
		v := t[i]
		usesLayer[i] = v.Weight != nil && v.Weight.Within(layer) || slices.ContainsFunc(v.Operands, func(j int) bool { return usesLayer[j] })
		if usesLayer[i] && v.IsBatched {
			cut = t.findBatchedOperand(i)
			return cut, t.isValidCut(cut, output)
		}
	}
	return NoCut, false
}

func (t Topology) isValidCut(cut, output int) bool {
	_, isClosed := t.Extract(cut, output)
	return isClosed
}

func (t Topology) findBatchedOperand(i int) int {
	for _, operand := range t[i].Operands {
		if t[operand].IsBatched {
			return operand
		}
	}
	return NoCut
}
