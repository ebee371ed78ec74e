package fltest

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// NewLoRANetwork returns an MLP for [Data] whose two hidden layers, encoder.fc1 and encoder.fc2, are frozen and have
// adapters of rank 3. [Config] gives it to an algorithm that needs adapters.
func NewLoRANetwork() nn.Network {
	const rank, scale = 3, 2
	adapters := []nn.Adapter{{Layer: "encoder.fc1", Scale: scale}, {Layer: "encoder.fc2", Scale: scale}}
	encode := func(p nn.Params, x graph.Value) graph.Value {
		for i, a := range adapters {
			inputs, outputs, uniform := x.Dim(1), 8-i, nn.Init{Bound: 0.5}
			weight := p.Declare(a.Layer+".weight", nn.Frozen, uniform, outputs, inputs)
			if !p.Has(a.A()) {
				p.Tensor(a.A(), uniform, rank, inputs)
				p.Tensor(a.B(), nn.Init{}, outputs, rank)
			}
			x = a.Apply(p, x, x.MatMul(weight.Transpose()), 0).Tanh()
		}
		return x
	}
	head := func(p nn.Params, x graph.Value) graph.Value { return nn.Linear(p.In("head"), x, 3) }
	return nn.Network{Encoder: encode, Head: head, Adapters: adapters}
}
