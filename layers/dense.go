package layers

import (
	"cmp"
	"fmt"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	Kinds.Register("linear", Linear{}, "Fully connected layer on the last axis, as nn.Linear.")
	Kinds.Register("flatten", Flatten{}, "Flattens each example to a vector, as nn.Flatten.")
	Kinds.Register("dropout", Dropout{}, "Zeroes random elements in training, as nn.Dropout.")
	Kinds.Register("layer-norm", LayerNorm{}, "Layer normalization over the last axis, as nn.LayerNorm.")
	Kinds.Register("rms-norm", RMSNorm{}, "Root mean square normalization over the last axis, as nn.RMSNorm.")
	Kinds.Register("leaky-relu", LeakyReLU{}, "Leaky ReLU activation, as nn.LeakyReLU.")
	for name, a := range activations {
		Kinds.Register(string(name), name, fmt.Sprintf("%s activation, as nn.%[1]s.", a.class))
	}
}

// Linear is nn.Linear, on the last axis.
type Linear struct {
	Width int   `yaml:"linear" range:"[1,inf)" doc:"Number of outputs; by default, as many as the data and the loss need."`
	Bias  *bool `default:"true" doc:"Whether a bias is added."`
}

// Apply implements [Layer].
func (l Linear) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	if x.Rank() > 3 {
		graph.Failf("Linear", "a linear layer does not read images; put flatten or global-avg-pool before it")
	}
	if isFalse(l.Bias) {
		return nn.LinearNoBias(p, x, cmp.Or(l.Width, c.Outputs))
	}
	return nn.Linear(p, x, cmp.Or(l.Width, c.Outputs))
}

func isFalse(flag *bool) bool { return flag != nil && !*flag }

// Flatten is nn.Flatten.
type Flatten struct{}

// Apply implements [Layer].
func (Flatten) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	c.rejectPadding("flatten")
	return x.Flatten()
}

// Dropout is nn.Dropout.
type Dropout struct {
	Rate float64 `yaml:"dropout" default:"0.5" range:"[0,1)" doc:"Probability that training zeroes an element."`
}

// Apply implements [Layer].
func (l Dropout) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.Dropout(p, x, l.Rate)
}

// LayerNorm is nn.LayerNorm, on the last axis.
type LayerNorm struct{}

// Apply implements [Layer].
func (LayerNorm) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value { return nn.LayerNorm(p, x) }

// RMSNorm is nn.RMSNorm, on the last axis.
type RMSNorm struct{}

// Apply implements [Layer].
func (RMSNorm) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value { return nn.RMSNorm(p, x) }

// LeakyReLU is nn.LeakyReLU.
type LeakyReLU struct {
	Slope float64 `yaml:"leaky-relu" default:"0.01" doc:"Slope for negative inputs."`
}

// Apply implements [Layer].
func (l LeakyReLU) Apply(_ *Context, _ nn.Params, x graph.Value) graph.Value {
	return nn.LeakyReLU(x, l.Slope)
}

// An activation is a layer with no options. In Go, get one from [Kinds].
type activation string

const sigmoid activation = "sigmoid"

var activations = map[activation]struct {
	class string // in PyTorch
	apply func(graph.Value) graph.Value
}{
	"relu":  {"ReLU", graph.Value.ReLU},
	"relu6": {"ReLU6", func(x graph.Value) graph.Value { return nn.HardTanh(x, 0, 6) }},
	"gelu":  {"GELU", nn.GELU},
	"silu":  {"SiLU", nn.SiLU},
	"tanh":  {"Tanh", graph.Value.Tanh},
	sigmoid: {"Sigmoid", graph.Value.Sigmoid},
}

func (a activation) Apply(_ *Context, _ nn.Params, x graph.Value) graph.Value {
	return activations[a].apply(x)
}
