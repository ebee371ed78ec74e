package algo

import (
	"cmp"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() { fl.Register("per-fedavg", PerFedAvg{}) }

// PerFedAvg is MAML across clients. It takes batches in groups, and at the local weights u steps on
//
//	g = ∇f(u − α∇f(u; b₁); b₂)      hessian-free: g − α·(∇f(u + δg; b₃) − ∇f(u − δg; b₃))/2δ
type PerFedAvg struct {
	fl.Averaging
	Alpha   *float64 `default:"0.01" range:"[0,inf)" doc:"Learning rate of the adaptation step. The paper's beta is the optimizer's lr."`
	Variant string   `default:"first-order" oneof:"first-order hessian-free" doc:"Whether the second-order term is dropped or estimated."`
	Delta   float64  `range:"(0,inf)" doc:"Step of the finite difference, for hessian-free; by default 0.001."`
}

// Validate checks that the options are consistent.
func (a *PerFedAvg) Validate() error {
	if a.Variant == "hessian-free" {
		a.Delta = cmp.Or(a.Delta, 0.001)
	} else if a.Delta != 0 {
		return option.Errorf("delta", "has no effect on first-order; remove it, or set variant: hessian-free")
	}
	return nil
}

// About describes the algorithm.
func (PerFedAvg) About() fl.About {
	return fl.About{
		Summary: "Learns a global model that one gradient step adapts to any client.",
		Paper:   "Fallah, Mokhtari and Ozdaglar, NeurIPS 2020",
		Differences: weightingDifference + "There is no variant with the exact Hessian. PFLlib forces the two rates to be equal, and " +
			"trains each client twice a round. The number of batches is rounded up to complete groups.",
	}
}

// Local takes one step for each group of batches.
func (a PerFedAvg) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w, adapted := c.Copy(global), c.Copy(global)
	adapt := newGradientStep(adapted, w, *a.Alpha)
	if a.Variant == "first-order" {
		c.Loop(adapt, func(s *fl.Step) { s.Descend(w, s.Gradient(s.Read(adapted))) })
		return a.Update(c, w, global)
	}
	outer := c.Zeros(global.Trainable())
	c.Loop(adapt, func(s *fl.Step) { s.Set(outer, s.Gradient(s.Read(adapted))) }, func(s *fl.Step) {
		u, g := s.Read(w), s.Read(outer)
		ahead := s.Gradient(u.AddScaled(a.Delta, g))
		s.X.Graph().RewindRandom() // under other dropout masks, the difference would be noise
		curvature := ahead.Sub(s.Gradient(u.AddScaled(-a.Delta, g)))
		s.Descend(w, g.AddScaled(-*a.Alpha/(2*a.Delta), curvature))
	})
	return a.Update(c, w, global)
}

// Personal adapts the global model on the client's first batch.
func (a PerFedAvg) Personal(c *fl.Client, _ *fl.None, global nn.Weights) nn.Weights {
	w := c.Copy(global)
	c.WithSteps(1).Loop(newGradientStep(w, w, *a.Alpha))
	return w
}
