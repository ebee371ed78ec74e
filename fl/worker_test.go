package fl_test

import (
	"sync/atomic"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// retracingTrainer is the usual training, traced for each call.
type retracingTrainer struct{}

func (retracingTrainer) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	return c.Loop(func(s *fl.Step) { s.Minimize(s.Loss(s.Read(w)), w) })
}

// refittingAlgorithm calls Fit on the same memory, and changes something each time.
type refittingAlgorithm struct{ fl.Averaging }

func (a refittingAlgorithm) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w)
	c.Fit(w)
	c.Fit(nn.Join(w, w.Head().Freeze()))
	c.Fit(nn.Join(w, c.Copy(w.Head())))
	c.WithLR(0.003).Fit(w)
	c.WithDecay(0.1, "head").Fit(w)
	c.Fit(w, fl.Proximal(1, global))
	c.Fit(w)
	c.WithSteps(2).Loop(func(s *fl.Step) {
		s.Watch(s.Y, func([]float32) { c.WithSteps(1).Fit(w) })
		s.Minimize(s.Loss(s.Read(w)), w)
	})
	c.Fit(w)
	return a.Update(c, w, global)
}

func TestCachedTraceIsBitwiseIdentical(t *testing.T) {
	for name, change := range map[string]func(c *fl.Config, second string){
		"adam":          func(c *fl.Config, _ string) { c.Train.Optimizer = optim.Adam{} },
		"momentum":      func(c *fl.Config, _ string) { c.Train.Optimizer = optim.SGD{Momentum: 0.9} },
		"class weights": func(c *fl.Config, _ string) { c.Train.ClassWeights = &fl.ClassWeights{Rule: "balanced"} },
		"restless":      func(c *fl.Config, _ string) { c.Algorithm, c.Train.Optimizer = refittingAlgorithm{}, optim.Adam{} },
		"own rate":      func(c *fl.Config, id string) { c.Train.Clients = map[string]fl.Override{id: {LR: 0.2}} },
		"own clipping":  func(c *fl.Config, id string) { c.Train.Clients = map[string]fl.Override{id: {ClipNorm: new(0.01)}} },
		"own optimizer": func(c *fl.Config, id string) {
			c.Train.Optimizer, c.Train.Clients = optim.SGD{}, map[string]fl.Override{id: {Optimizer: optim.Adam{}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := fltest.Config(algo.FedAvg{})
			config.Workers, config.Sampling.Clients = 1, 0
			change(&config, config.Data.Clients.Client(1).ID)
			kept, actual := runToCompletion(t, config)
			config.Train.Trainer = retracingTrainer{}
			unexplored, expected := runToCompletion(t, config)
			if !isBitwiseIdentical(kept.Shared(), unexplored.Shared()) || marshalResult(actual) != marshalResult(expected) {
				t.Errorf("actual %s, expected %s", marshalResult(actual), marshalResult(expected))
			}
		})
	}
}

func TestTraceIsCachedForOneRound(t *testing.T) {
	var traces atomic.Int32
	gain := 1.0
	config := newBiasConfig([]float64{4}, []float64{4}, []float64{4}, []float64{4})
	config.Workers, config.Model.Net = 1, nn.Network{
		Encoder: func(_ nn.Params, x graph.Value) graph.Value { return x },
		Head: func(p nn.Params, x graph.Value) graph.Value {
			traces.Add(1)
			return nn.Linear(p.In("head"), x, 1).Scale(gain)
		},
	}
	sim := openSim(t, config)
	must(sim.Round(t.Context(), "a", "b", "c", "d"))
	gain = 0.5
	traces.Store(0)
	must(sim.Round(t.Context(), "a", "b", "c", "d"))
	assertClose(t, "the bias", bias(sim.Shared()), 2+0.25*2*0.5*(4-0.5*2))
	if traces.Load() != 1 {
		t.Errorf("four clients were traced %d times", traces.Load())
	}
}
