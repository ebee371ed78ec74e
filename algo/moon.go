package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("moon", MOON{}) }

// MOON is model-contrastive learning. Its loss moves a client's features toward those of the global model, and away
// from those of its previous weights, which are its state:
//
//	loss += μ·log(1 + exp((cos(z, z_last) − cos(z, z_global))/τ))
type MOON struct {
	fl.Averaging
	Mu  *float64 `default:"1" range:"[0,inf)" doc:"Weight of the contrastive loss."`
	Tau float64  `default:"0.5" range:"(0,inf)" doc:"Temperature of the contrastive loss."`
}

// About describes the algorithm.
func (MOON) About() fl.About {
	return fl.About{
		Summary:     "A contrastive loss keeps a client's features near the global model's.",
		Paper:       "Li, He and Song, CVPR 2021",
		Differences: "As in PFLlib, the encoder's features are compared as they are; the paper adds a projection head.",
		Needs:       fl.NeedsEncoder,
	}
}

// Start returns a copy of the initial encoder.
func (MOON) Start(c *fl.Client) nn.Weights { return c.Copy(c.Initial().Encoder()) }

// Local trains with the contrastive loss.
func (a MOON) Local(c *fl.Client, last *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Loop(func(s *fl.Step) {
		p := s.Read(w)
		z := s.Features(p)
		unit := func(of nn.Weights) graph.Value { return nn.Normalize(s.Features(s.Frozen(of)), 1e-8) }
		contrast := nn.Normalize(z, 1e-8).Mul(unit(*last).Sub(unit(global))).Sum(1).Scale(1 / a.Tau).Softplus().Mean()
		s.Minimize(s.Criterion(c.Net().Head(p, z)).Add(contrast.Scale(*a.Mu)), w)
	})
	last.Set(w)
	return a.Update(c, w, global)
}
