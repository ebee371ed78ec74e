package traced

import (
	"maps"
	"math"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	maps.Copy(operators, map[string]func(call) graph.Value{
		"input":  call.readInput,
		"label":  func(c call) graph.Value { return c.y.Reshape(c.Shape...) },
		"tensor": call.readTensor,
		"argument": func(c call) graph.Value {
			return c.graph.Read(c.arguments[c.getIndex("index", len(c.arguments))], c.Shape...)
		},
		"constant": func(c call) graph.Value { return c.readConstant().Broadcast(c.Shape...) },
		"full":     func(c call) graph.Value { return c.getValue("fill_value").Broadcast(c.Shape...) },
		"arange": func(c call) graph.Value {
			return c.graph.Iota(c.getDim(0)).Mul(c.getValue("step")).Add(c.getValue("start"))
		},
		"uniform": func(c call) graph.Value { return c.graph.Uniform(c.Shape...) },
		"normal": func(c call) graph.Value { // the Box–Muller transform
			radius := c.graph.Uniform(c.Shape...).Neg().Shift(1).Log().Scale(-2).Sqrt()
			return radius.Mul(c.graph.Uniform(c.Shape...).Scale(2 * math.Pi).Cos())
		},
	})
}

func (c call) readInput() graph.Value {
	var task nn.Task
	if all := c.program.Inputs; len(all) > 1 {
		for _, input := range all {
			task.Inputs = append(task.Inputs, nn.NamedInput{Shape: input.Shape})
		}
	}
	return task.SplitInputs(c.x)[c.getIndex("index", len(c.program.Inputs))].Reshape(c.Shape...)
}

func (c call) readTensor() graph.Value {
	name := c.getText("name")
	if model := c.getIndex("model", 1+len(c.frozen)); model > 0 {
		return c.frozen[model-1].Get(name)
	}
	return c.program.declare(c.params, name)
}

func (p *Program) declare(params nn.Params, name string) graph.Value {
	spec := p.specs[name]
	return params.Declare(name, spec.Role, nn.Init{Values: p.values[initialPrefix+name].Values}, spec.Shape...)
}

// readConstant returns a constant before it is repeated for each example.
func (c call) readConstant() graph.Value {
	t := c.program.values["constant/"+c.getText("name")]
	return c.graph.Read(t.Values, t.Shape...)
}
