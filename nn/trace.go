package nn

import (
	"math/rand/v2"
	"slices"

	"github.com/starling/starling/graph"
)

// A Trace is a graph that can read and write [Weights]. The simulator creates one for each step. The zero Trace is
// ready to use.
type Trace struct {
	graph.Graph

	// Constants are the tensors that a layer finds by name if its [Params] lack them. Reset keeps them.
	Constants Weights

	bufferUpdates []bufferUpdate
	passCount     int

	// While declaring:
	initialize func(Tensor, Init)
	component  Component
	declared   []Tensor
}

// A bufferUpdate is how one batch updates a buffer.
type bufferUpdate struct {
	name string
	next func(old graph.Value) graph.Value
}

// Reset empties the trace and keeps its memory.
func (t *Trace) Reset() {
	t.Graph.Reset()
	t.bufferUpdates, t.passCount = t.bufferUpdates[:0], 0
}

// PassCount returns how often the trace has applied a network from [Network.CountPasses].
func (t *Trace) PassCount() int { return t.passCount }

// Params returns w as it is at this point of the step. In training, dropout is on and batch norm uses the
// batch's statistics.
func (t *Trace) Params(w Weights, training bool) Params {
	w.checkUsable()
	p := Params{trace: t, training: training, items: make([]param, len(w.tensors))}
	for i := range w.tensors {
		p.items[i] = param{&w.tensors[i].Spec, t.readTensor(w.tensors[i])}
	}
	return p
}

// readTensor reads a tensor with its axes in storage order.
func (t *Trace) readTensor(tensor Tensor) graph.Value {
	if s := tensor.Shape; len(s) == 4 {
		return t.Read(tensor.Data, s[0], s[2], s[3], s[1])
	}
	return t.Read(tensor.Data, tensor.Shape...)
}

// Set makes each step store p in the tensors of w that have the same names.
func (t *Trace) Set(w Weights, p Params) {
	w.checkUsable()
	for j, item := range p.items {
		if i := w.index(item.Name, j); i >= 0 {
			if !slices.Equal(w.tensors[i].Shape, item.Shape) {
				graph.Failf("Set", "%s has shape %v, not %v", item.Name, w.tensors[i].Shape, item.Shape)
			}
			w.trackOverwrite(&w.tensors[i])
			t.Write(w.tensors[i].Data, item.value)
		}
	}
}

// ApplyBufferUpdates updates w's buffers as the latest training pass recorded. See [Params.UpdateBuffer].
func (t *Trace) ApplyBufferUpdates(w Weights) {
	for j, m := range t.bufferUpdates {
		if i := w.index(m.name, j); i >= 0 && w.tensors[i].Role >= Buffer {
			t.Write(w.tensors[i].Data, m.next(t.readTensor(w.tensors[i])))
		}
	}
}

// Declare traces body on a batch x of examples with the given shape, and returns the tensors that it uses and that
// existing lacks. initialize sets the initial values of each.
func Declare(existing Weights, shape []int, initialize func(Tensor, Init), body func(p Params, x graph.Value)) Weights {
	t := &Trace{initialize: initialize}
	body(t.Params(existing, true), t.Input(shape...))
	return Of(t.declared...)
}

// An Init is the distribution of a tensor's initial values.
type Init struct {
	Mean   float64
	Bound  float64   // uniform within this distance of the mean, or
	StdDev float64   // normal, or
	Values []float32 // exactly these, row-major
}

// Draw fills t.
func (in Init) Draw(t Tensor, r *rand.Rand) {
	switch {
	case in.Values != nil:
		t.SetValues(in.Values)
	case in.Bound != 0:
		for i := range t.Data {
			t.Data[i] = float32(in.Mean + float64(in.Bound*(2*r.Float64()-1)))
		}
	case in.StdDev != 0:
		for i := range t.Data {
			t.Data[i] = float32(in.Mean + float64(in.StdDev*r.NormFloat64()))
		}
	default:
		Of(t).Fill(in.Mean)
	}
}
