// Fedexp is the starling command with one more algorithm, built from a module of its own:
//
//	go run . run fedexp.yml
package main

import (
	"github.com/starling/starling/cli"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedexp", FedExP{}) }

func main() { cli.Main() }

// FedExP (Jhunjhunwala, Wang and Joshi 2023) increases the server's step size when the M updates disagree:
//
//	w ← w + max(1, Σ‖Δₖ‖² / 2M(‖Δ̄‖² + ε))·Δ̄
type FedExP struct {
	Epsilon float64 `default:"0.001" range:"(0,inf)" doc:"Keeps the step finite as the mean update vanishes."`
}

// reply is one client's result, and also the cohort's aggregate: Update becomes a mean, and Squares a sum.
type reply struct {
	Update  fl.Delta
	Squares float64
}

// Init keeps no state.
func (FedExP) Init(*fl.Server) fl.None { return fl.None{} }

// Send sends the global model.
func (FedExP) Send(s *fl.Server, _ *fl.None, _ fl.ID) nn.Weights { return s.Model }

// Local trains a copy of it.
func (FedExP) Local(c *fl.Client, _ *fl.None, global nn.Weights) reply {
	w := c.Copy(global)
	c.Fit(w)
	delta := w.Minus(global)
	return reply{fl.Delta{Value: delta, Weight: 1}, delta.Dot(delta)}
}

// Merge takes the extrapolated step.
func (a FedExP) Merge(s *fl.Server, _ *fl.None, total reply) {
	mean := total.Update.Value
	step := max(1, total.Squares/(2*total.Update.Weight*(mean.Dot(mean)+a.Epsilon)))
	s.Log("server_step", step)
	mean.Trainable().Scale(step)
	s.Apply(mean)
}
