package traced

import (
	"errors"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// An opaqueModule describes a module that PyTorch computes. Its program has tensors, but no functions.
type opaqueModule struct {
	OutputShape []int    `json:"output_shape"` // of one example
	HeadTensors []string `json:"head_tensors"`
	ClassesLast bool     `json:"classes_last"`
	HasLoss     bool     `json:"has_loss"`
}

// buildOpaqueNetwork returns a network that declares the module's tensors, and whose outputs have only the right shape.
func (p *Program) buildOpaqueNetwork(t nn.Task) (net nn.Network, err error) {
	m := p.Opaque
	if m == nil {
		return net, errors.New("the program is that of a traced module")
	}
	declareTensors := func(params nn.Params, isHead bool) {
		for _, t := range p.Tensors {
			if p.specs[t.Name] != nil && slices.Contains(m.HeadTensors, t.Name) == isHead {
				p.declare(params, t.Name)
			}
		}
	}
	shape := append([]int{graph.Batch}, m.OutputShape...)
	if t.LabelShape == nil && multiply(m.OutputShape) == t.Outputs {
		shape = []int{graph.Batch, t.Outputs}
	}
	net.Encoder = func(params nn.Params, x graph.Value) graph.Value {
		declareTensors(params, false)
		return x
	}
	net.Head = func(params nn.Params, _ graph.Value) graph.Value {
		declareTensors(params, true)
		return params.Graph().Scalar(0).Broadcast(shape...)
	}
	if m.HasLoss {
		net.Objective = &nn.Objective{OfOutputs: func(outputs, _ graph.Value) graph.Value { return outputs.Mean() }}
	}
	net.ClassesLast = m.ClassesLast
	net.StateDict, err = p.buildStateDict()
	return net, err
}

// IsOpaque reports whether file is the program of a module that PyTorch computes.
func IsOpaque(file []byte) bool {
	p, err := Decode(file)
	return err == nil && p.Opaque != nil
}
