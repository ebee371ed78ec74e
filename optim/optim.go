// Package optim provides the optimizers of clients and of the server, and learning-rate schedules.
//
// An optimizer is a formula over traced values, so the engine fuses it with the rest of a step.
// The clients' optimizers have PyTorch's formulas and defaults.
package optim

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// An Optimizer updates a client's weights from their gradient. Its exported fields are its options.
type Optimizer interface {
	// Rates returns the configured rates. A schedule or an algorithm may give Step others.
	Rates() Rates
	// Step returns the tensor w after one step on its gradient g.
	Step(r Rates, w, g graph.Value, m Memory) graph.Value
}

// Rates are the options that every [Optimizer] has.
type Rates struct{ LR, WeightDecay float64 }

// Memory allocates optimizer state that persists between steps, such as a momentum buffer. The state has the shape of
// like and starts at initial; each step replaces it by next of itself, and the call returns the result.
type Memory func(like graph.Value, initial float64, next func(old graph.Value) graph.Value) graph.Value

// Optimizers is the registry of client optimizers that an experiment file can name.
var Optimizers = option.NewRegistry[Optimizer]("optimizer")

func init() {
	Optimizers.Register("sgd", SGD{}, "Stochastic gradient descent with optional momentum, as torch.optim.SGD.")
	Optimizers.Register("adam", Adam{}, "Adam, as torch.optim.Adam.")
	Optimizers.Register("adamw", AdamW{}, "Adam with decoupled weight decay, as torch.optim.AdamW.")
	Optimizers.Register("adagrad", Adagrad{}, "Adagrad, as torch.optim.Adagrad.")
}

// SGD is stochastic gradient descent.
type SGD struct {
	LR          float64 `yaml:"lr" default:"0.005" range:"(0,inf)" doc:"Learning rate."`
	Momentum    float64 `range:"[0,1)" doc:"Momentum factor."`
	Nesterov    bool    `doc:"Whether to use Nesterov's momentum."`
	WeightDecay float64 `range:"[0,inf)" doc:"Weight decay (L2 penalty): the multiple of the weights that is added to the gradient."`
}

// Validate rejects nesterov without momentum.
func (o SGD) Validate() error {
	if o.Nesterov && o.Momentum == 0 {
		return option.Errorf("nesterov", "has no effect without momentum; set momentum above 0")
	}
	return nil
}

// Rates implements [Optimizer].
func (o SGD) Rates() Rates { return Rates{o.LR, o.WeightDecay} }

// Step implements [Optimizer].
func (o SGD) Step(r Rates, w, g graph.Value, m Memory) graph.Value {
	g = r.addWeightDecay(w, g)
	switch {
	case o.Nesterov:
		g = g.Add(m.momentum(g, o.Momentum).Scale(o.Momentum))
	case o.Momentum > 0:
		g = m.momentum(g, o.Momentum)
	}
	return w.Add(g.Scale(-r.LR))
}

// Adam is the optimizer of Kingma and Ba (2015).
type Adam struct {
	LR          float64   `yaml:"lr" default:"0.005" range:"(0,inf)" doc:"Learning rate."`
	Betas       []float64 `default:"[0.9, 0.999]" range:"[0,1)" doc:"Decay rates of the moving averages of the gradient and of its square."`
	Eps         float64   `default:"1e-8" range:"(0,inf)" doc:"Added to the denominator for numerical stability."`
	WeightDecay float64   `range:"[0,inf)" doc:"Weight decay (L2 penalty): the multiple of the weights that is added to the gradient."`
}

// Validate checks that there are two betas.
func (o Adam) Validate() error {
	if len(o.Betas) != 2 {
		return option.Errorf("betas", "found %d numbers; give two, such as [0.9, 0.999]", len(o.Betas))
	}
	return nil
}

// Rates implements [Optimizer].
func (o Adam) Rates() Rates { return Rates{o.LR, o.WeightDecay} }

// Step implements [Optimizer].
func (o Adam) Step(r Rates, w, g graph.Value, m Memory) graph.Value {
	g = r.addWeightDecay(w, g)
	// The moving average of 1 is the bias correction 1 − βᵗ, without its cancellation.
	one := g.Graph().Scalar(1)
	rate := g.Graph().Scalar(-r.LR).Div(m.movingAverage(one, o.Betas[0], 0))
	deviation := m.movingAverage(g.Square(), o.Betas[1], 0).Sqrt().Mul(one.Div(m.movingAverage(one, o.Betas[1], 0).Sqrt()))
	return w.Add(rate.Mul(m.movingAverage(g, o.Betas[0], 0).Div(deviation.Shift(o.Eps))))
}

// AdamW is Adam with decoupled weight decay (Loshchilov and Hutter 2019).
type AdamW struct {
	LR          float64   `yaml:"lr" default:"0.005" range:"(0,inf)" doc:"Learning rate."`
	Betas       []float64 `default:"[0.9, 0.999]" range:"[0,1)" doc:"Decay rates of the moving averages of the gradient and of its square."`
	Eps         float64   `default:"1e-8" range:"(0,inf)" doc:"Added to the denominator for numerical stability."`
	WeightDecay *float64  `default:"0.01" range:"[0,inf)" doc:"Decoupled weight decay: each step first multiplies the weights by 1 - lr * weight_decay."`
}

func (o AdamW) adam() Adam { return Adam{o.LR, o.Betas, o.Eps, *o.WeightDecay} }

// Validate checks that there are two betas.
func (o AdamW) Validate() error { return o.adam().Validate() }

// Rates implements [Optimizer].
func (o AdamW) Rates() Rates { return o.adam().Rates() }

// Step implements [Optimizer].
func (o AdamW) Step(r Rates, w, g graph.Value, m Memory) graph.Value {
	return o.adam().Step(Rates{LR: r.LR}, w.Scale(1-r.LR*r.WeightDecay), g, m)
}

// Adagrad is the optimizer of Duchi, Hazan and Singer (2011).
type Adagrad struct {
	LR          float64 `yaml:"lr" default:"0.005" range:"(0,inf)" doc:"Learning rate."`
	Eps         float64 `default:"1e-10" range:"(0,inf)" doc:"Added to the denominator for numerical stability."`
	WeightDecay float64 `range:"[0,inf)" doc:"Weight decay (L2 penalty): the multiple of the weights that is added to the gradient."`
}

// Rates implements [Optimizer].
func (o Adagrad) Rates() Rates { return Rates{o.LR, o.WeightDecay} }

// Step implements [Optimizer].
func (o Adagrad) Step(r Rates, w, g graph.Value, m Memory) graph.Value {
	g = r.addWeightDecay(w, g)
	return w.Add(g.Div(m(g, 0, g.Square().Add).Sqrt().Shift(o.Eps)).Scale(-r.LR))
}

// Clip scales g, as one vector, by min(1, limit/(‖g‖ + 10⁻⁶)).
func Clip(g nn.Params, limit float64) nn.Params {
	norm := g.Dot(g).Sqrt()
	return g.Times(norm.Graph().Scalar(limit).Div(norm.Shift(1e-6)).Clamp(0, 1))
}

func (r Rates) addWeightDecay(w, g graph.Value) graph.Value {
	if r.WeightDecay == 0 {
		return g
	}
	return g.Add(w.Scale(r.WeightDecay))
}

// momentum updates v ← β·v + x.
func (m Memory) momentum(x graph.Value, beta float64) graph.Value {
	return m(x, 0, func(v graph.Value) graph.Value { return v.Scale(beta).Add(x) })
}

// movingAverage updates v ← β·v + (1 − β)·x.
func (m Memory) movingAverage(x graph.Value, beta, initial float64) graph.Value {
	return m(x, initial, func(v graph.Value) graph.Value { return v.Lerp(x, x.Graph().Scalar(1-beta)) })
}
