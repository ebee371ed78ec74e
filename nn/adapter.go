package nn

import "github.com/starling/starling/graph"

// An Adapter is a low-rank update (LoRA) of a frozen linear layer, whose weight acts as W + Δ + Scale·B·A.
type Adapter struct {
	Layer string
	Scale float64
}

// A returns the name of the tensor A, [rank, inputs].
func (a Adapter) A() string { return a.Layer + ".lora_A.weight" }

// B returns the name of the tensor B, [outputs, rank], which starts at zero.
func (a Adapter) B() string { return a.Layer + ".lora_B.weight" }

// Delta returns the name of the optional tensor Δ, [outputs, inputs]. The network does not declare it, but adds it to
// the layer's immutable weight when its [Params] have it.
func (a Adapter) Delta() string { return a.Layer + ".base_delta" }

// Apply adds the adapter's terms to y, the output of its frozen layer on x. A and B, which p must have, may be of any rank.
func (a Adapter) Apply(p Params, x, y graph.Value, dropout float64) graph.Value {
	if p.Has(a.Delta()) {
		y = y.Add(x.MatMul(p.Get(a.Delta()).Transpose()))
	}
	projected := Dropout(p, x, dropout).MatMul(p.Get(a.A()).Transpose())
	return y.Add(projected.Scale(a.Scale).MatMul(p.Get(a.B()).Transpose()))
}
