package algo

import (
	"strings"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() { fl.Register("fedsam", FedSAM{}) }

// FedSAM is FedAvg with sharpness-aware minimization. With g the batch's gradient at w, a client steps on the same
// batch's gradient at
//
//	w + ρ·T²g/‖Tg‖      sam: T = 1      asam: T = |w| + η by element, and 1 for biases
type FedSAM struct {
	fl.Averaging
	Rho     *float64 `default:"0.1" range:"[0,inf)" doc:"Radius of the perturbation. The authors use 0.7 with asam."`
	Variant string   `default:"sam" oneof:"sam asam" doc:"With asam, each weight's perturbation scales with its magnitude."`
	Eta     *float64 `range:"[0,inf)" doc:"Added to each weight's magnitude, for asam; by default 0.2."`
}

// Validate checks that the options are consistent.
func (a *FedSAM) Validate() error {
	switch isAdaptive := a.Variant == "asam"; {
	case isAdaptive && a.Eta == nil:
		a.Eta = new(0.2)
	case !isAdaptive && a.Eta != nil:
		return option.Errorf("eta", "has no effect on sam; remove it, or set variant: asam")
	}
	return nil
}

// About describes the algorithm.
func (FedSAM) About() fl.About {
	return fl.About{
		Summary: "Clients seek flat minima: each step uses the gradient at adversarially perturbed weights.",
		Paper:   "Qu et al., ICML 2022; Caldarola, Caputo and Ciccone, ECCV 2022",
		Differences: "The two passes of a step share their dropout masks, and only the second updates batch-norm statistics; in " +
			"Caldarola's code each pass draws masks and updates statistics. There is no stochastic weight averaging on the server.",
	}
}

// Local takes two gradients for each batch.
func (a FedSAM) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Loop(func(s *fl.Step) {
		p := s.Read(w)
		scaled := a.applyScale(s.Gradient(p), p)
		perturbation := a.applyScale(scaled, p).Times(s.Scalar(*a.Rho).Div(scaled.Dot(scaled).Sqrt().Shift(1e-16)))
		s.X.Graph().RewindRandom()
		s.Descend(w, s.Gradient(p.Add(perturbation.Detach())))
	})
	return a.Update(c, w, global)
}

// applyScale returns T·g at the weights p.
func (a FedSAM) applyScale(g, p nn.Params) nn.Params {
	return g.Zip(p, func(t nn.Spec, g, w graph.Value) graph.Value {
		if a.Variant == "sam" || strings.Contains(t.Name, "bias") {
			return g
		}
		return g.Mul(w.Abs().Shift(*a.Eta))
	})
}
