// Trainer is the starling command with one more trainer, which an experiment file selects by name:
//
//	go run ./examples/trainer run examples/trainer/sam.yml
package main

import (
	"github.com/starling/starling/cli"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Trainers.Register("sam", SAM{}) }

func main() { cli.Main() }

// SAM is sharpness-aware minimization (Foret et al. 2021): it steps on the gradient at the worst point nearby.
type SAM struct {
	Rho float64 `default:"0.05" range:"(0,inf)" doc:"Radius of the neighborhood."`
}

// Fit implements fl.Trainer. It works under any algorithm that calls Fit, with that algorithm's penalty.
func (t SAM) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	return c.Loop(func(s *fl.Step) {
		p := s.Read(w)
		g := s.Gradient(p)
		norm := g.Dot(g).Sqrt()
		s.Log("gradient_norm", norm)
		s.Descend(w, s.Gradient(p.Add(g.Times(s.Scalar(t.Rho).Div(norm.Shift(1e-12))))))
	})
}
