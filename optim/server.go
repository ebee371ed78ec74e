package optim

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

// A ServerOptimizer updates the global model from a round's aggregated update. Its exported fields are its options.
type ServerOptimizer interface {
	// Move returns what to add to a tensor whose update is delta. The optimizer state persists for the whole run.
	Move(delta graph.Value, m Memory) graph.Value
}

// ServerOptimizers is the registry of server optimizers that an experiment file can name.
var ServerOptimizers = option.NewRegistry[ServerOptimizer]("server optimizer")

func init() {
	ServerOptimizers.Register("sgd", FedAvgM{}, "Server learning rate with optional momentum (FedAvgM).")
	ServerOptimizers.Register("adam", FedAdam{}, "Adaptive server update with Adam (FedAdam).")
	ServerOptimizers.Register("yogi", FedYogi{}, "Adaptive server update with Yogi (FedYogi).")
	ServerOptimizers.Register("adagrad", FedAdagrad{}, "Adaptive server update with Adagrad (FedAdagrad).")
}

// FedAvgM is a step with momentum (Hsu, Qi and Brown 2019).
type FedAvgM struct {
	LR       float64 `yaml:"lr" default:"1" range:"(0,inf)" doc:"Server learning rate."`
	Momentum float64 `range:"[0,1)" doc:"Server momentum factor."`
}

// Move implements [ServerOptimizer].
func (o FedAvgM) Move(delta graph.Value, m Memory) graph.Value {
	if o.Momentum > 0 {
		delta = m.momentum(delta, o.Momentum)
	}
	return delta.Scale(o.LR)
}

// FedAdam is the adaptive step of Reddi et al. (2021): v starts at τ², and there is no bias correction.
type FedAdam struct {
	LR    float64  `yaml:"lr" default:"0.01" range:"(0,inf)" doc:"Server learning rate."`
	Beta1 *float64 `yaml:"beta1" default:"0.9" range:"[0,1)" doc:"Decay rate of the moving average of the update."`
	Beta2 *float64 `yaml:"beta2" default:"0.99" range:"[0,1)" doc:"Decay rate of the moving average of its square."`
	Tau   float64  `default:"0.001" range:"(0,inf)" doc:"Added to the denominator, which limits adaptivity."`
}

// Move implements [ServerOptimizer].
func (o FedAdam) Move(delta graph.Value, m Memory) graph.Value {
	return o.adapt(delta, m.movingAverage(delta.Square(), *o.Beta2, o.Tau*o.Tau), m)
}

// adapt returns lr·m/(√v + τ).
func (o FedAdam) adapt(delta, v graph.Value, m Memory) graph.Value {
	return m.movingAverage(delta, *o.Beta1, 0).Div(v.Sqrt().Shift(o.Tau)).Scale(o.LR)
}

// FedYogi is [FedAdam] with v ← v − (1 − β₂)·Δ²·sign(v − Δ²).
type FedYogi FedAdam

// Move implements [ServerOptimizer].
func (o FedYogi) Move(delta graph.Value, m Memory) graph.Value {
	square := delta.Square()
	v := m(delta, o.Tau*o.Tau, func(v graph.Value) graph.Value {
		return v.Sub(square.Mul(v.Sub(square).Sign()).Scale(1 - *o.Beta2))
	})
	return FedAdam(o).adapt(delta, v, m)
}

// FedAdagrad is [FedAdam] with v ← v + Δ².
type FedAdagrad struct {
	LR    float64 `yaml:"lr" default:"0.01" range:"(0,inf)" doc:"Server learning rate."`
	Beta1 float64 `yaml:"beta1" range:"[0,1)" doc:"Decay rate of the moving average of the update."`
	Tau   float64 `default:"0.001" range:"(0,inf)" doc:"Added to the denominator, which limits adaptivity."`
}

// Move implements [ServerOptimizer].
func (o FedAdagrad) Move(delta graph.Value, m Memory) graph.Value {
	return FedAdam{LR: o.LR, Beta1: &o.Beta1, Tau: o.Tau}.adapt(delta, m(delta, o.Tau*o.Tau, delta.Square().Add), m)
}
