package traced

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
)

// initialPrefix precedes the names of initial weights among a program's tensors.
const initialPrefix = "state/0/"

// A split is a forward pass as an encoder and a head.
type split struct{ encoder, head *subgraph }

func (p *Program) buildNetwork(t nn.Task) (net nn.Network, err error) {
	if p.Functions[forwardTrain] == nil || p.Functions[forwardEval] == nil {
		return net, errors.New("the program is not that of a module")
	}
	if net.StateDict, err = p.buildStateDict(); err != nil {
		return net, err
	}
	splits := map[bool]split{} // by whether the pass is a training pass
	for isTraining, name := range map[bool]string{true: forwardTrain, false: forwardEval} {
		if splits[isTraining], err = p.split(p.Functions[name]); err != nil {
			return net, err
		}
	}
	encoderExtras, headExtras := p.listUnusedTensors(splits[true])
	net.Encoder = func(params nn.Params, x graph.Value) graph.Value {
		if s := splits[params.Training()]; s.encoder != nil {
			x = s.encoder.trace(inputs{params: params, x: x}, graph.Value{})
		}
		for _, name := range encoderExtras {
			p.declare(params, name)
		}
		return x
	}
	net.Head = func(params nn.Params, features graph.Value) graph.Value {
		outputs := splits[params.Training()].head.trace(inputs{params: params, x: features}, features)
		for _, name := range headExtras {
			p.declare(params, name)
		}
		if t.LabelShape == nil && outputs.Rank() > 0 && multiply(outputs.Shape()) == graph.Batch*t.Outputs {
			return outputs.Reshape(graph.Batch, t.Outputs)
		}
		return outputs
	}
	f := p.Functions[forwardEval]
	net.ClassesLast, net.Objective = f.Nodes[f.Output.Node].Operator == "linear", p.buildObjective()
	return net, nil
}

// split cuts f before the named head. Without a name, that is the submodule "head", or else the last linear layer.
func (p *Program) split(f *function) (split, error) {
	output := f.Output.Node
	cut, isValid := f.topology.FindLayerInput(output, p.getHeadName())
	switch {
	case isValid:
	case p.Head == "":
		cut = f.topology.FindLastLinear(output)
	case cut == operator.NoCut:
		return split{}, fmt.Errorf("head: the output does not depend on tensors of the submodule %q", p.Head)
	default:
		return split{}, fmt.Errorf("head: a connection bypasses %q; name a submodule that all of the output passes through", p.Head)
	}
	if cut == operator.NoCut {
		return split{head: p.newSubgraph(f, cut, output, nil)}, nil
	}
	headLayers := map[string]bool{}
	for name := range p.newSubgraph(f, cut, output, func(string) bool { return false }).listTensors() {
		headLayers[p.specs[name].Layer()] = true
	}
	isInHead := func(buffer string) bool {
		if !headLayers[p.specs[buffer].Layer()] {
			return false
		}
		_, isClosed := f.topology.Extract(cut, f.Updates[buffer].Node)
		return isClosed
	}
	return split{
		encoder: p.newSubgraph(f, operator.NoCut, cut, func(buffer string) bool { return !isInHead(buffer) }),
		head:    p.newSubgraph(f, cut, output, isInHead),
	}, nil
}

func (p *Program) getHeadName() string { return cmp.Or(p.Head, "head") }

// listUnusedTensors returns the tensors that a forward pass does not read, by the component that declares them.
func (p *Program) listUnusedTensors(s split) (encoder, head []string) {
	used := s.head.listTensors()
	if s.encoder != nil {
		maps.Copy(used, s.encoder.listTensors())
	}
	for _, t := range p.Tensors {
		switch spec := p.specs[t.Name]; {
		case spec == nil || used[t.Name]:
		case spec.Within(p.getHeadName()):
			head = append(head, t.Name)
		default:
			encoder = append(encoder, t.Name)
		}
	}
	return encoder, head
}

func (p *Program) buildStateDict() (nn.StateDict, error) {
	aliases := map[string]string{}
	var constants []nn.Tensor
	for _, t := range p.Tensors {
		initial := p.values[initialPrefix+t.Name]
		if initial.Values == nil || !slices.Equal(initial.Shape, t.Shape) {
			return nn.StateDict{}, fmt.Errorf("tensor %q has no initial values of shape %v", t.Name, t.Shape)
		}
		if p.specs[t.Name] != nil {
			for _, alias := range t.Aliases {
				aliases[alias] = t.Name
			}
			continue
		}
		for _, name := range append([]string{t.Name}, t.Aliases...) {
			constants = append(constants, nn.New(name, initial.Values, t.Shape...).Freeze().Tensor(name))
		}
	}
	return nn.StateDict{Aliases: aliases, Constants: nn.Of(constants...)}, nil
}

// buildObjective returns the loss that was recorded with the module, or nil.
func (p *Program) buildObjective() *nn.Objective {
	training, evaluation := p.Functions[lossTrain], p.Functions[lossEval]
	if training == nil || evaluation == nil {
		return nil
	}
	losses := map[bool]*subgraph{
		true:  p.newSubgraph(training, operator.NoCut, training.Output.Node, nil),
		false: p.newSubgraph(evaluation, operator.NoCut, evaluation.Output.Node, nil),
	}
	objective := &nn.Objective{OfModel: func(params nn.Params, x, y graph.Value) graph.Value {
		return losses[params.Training()].trace(inputs{params: params, x: x, y: y}, graph.Value{}).Reshape()
	}}
	if training.Logits == nil {
		return objective
	}
	criterion := p.newSubgraph(training, training.Logits.Node, training.Output.Node, func(string) bool { return false })
	needsModel := func(i int) bool { return training.topology[i].IsSource || training.topology[i].Weight != nil }
	if !slices.ContainsFunc(criterion.live, needsModel) {
		objective.OfOutputs = func(outputs, y graph.Value) graph.Value { return criterion.trace(inputs{y: y}, outputs).Reshape() }
	}
	return objective
}
