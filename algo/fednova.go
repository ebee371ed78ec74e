package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

func init() { fl.Register("fednova", FedNova{}) }

// FedNova normalizes each update by its effective step count sₖ, so that clients that take more steps do not dominate:
// Δₖ becomes Δₖ·s̄/sₖ, where s̄, the server's state, is the cohort's weighted mean of sₖ.
type FedNova struct{ fl.Averaging }

type (
	novaDown struct {
		Model nn.Weights
		Work  float64
	}
	novaUp struct {
		Update       fl.Delta
		Work, Weight float64 // aₖsₖ and aₖ
	}
)

// About describes the algorithm.
func (FedNova) About() fl.About {
	return fl.About{
		Summary:     "FedAvg with each update normalized by the number of its local steps.",
		Paper:       "Wang et al., NeurIPS 2020",
		Differences: "Needs sgd without nesterov. Flower's baseline renormalizes the scaled weights, which cancels the effective step count.",
	}
}

// Init rejects an optimizer whose effective step count is unknown.
func (FedNova) Init(s *fl.Server) float64 {
	for id := range fl.ID(s.Clients().Len()) {
		o, _ := s.Plan(id)
		if sgd, ok := o.(optim.SGD); !ok || sgd.Nesterov {
			s.Refuse("train.optimizer", "fednova needs sgd, without nesterov")
		}
	}
	return 1
}

// Begin computes s̄ from the cohort's configured step counts, so that an aggregator sees rescaled updates.
func (a FedNova) Begin(s *fl.Server, mean *float64) {
	var sum, weights float64
	for _, id := range s.Cohort() {
		weight := a.Weighting.Of(s.Clients().Size(id))
		sum, weights = sum+weight*countEffectiveSteps(s.Plan(id)), weights+weight
	}
	*mean = sum / weights
}

// Send sends the model and s̄.
func (FedNova) Send(s *fl.Server, mean *float64, _ fl.ID) novaDown { return novaDown{s.Model, *mean} }

// Local trains, and rescales its update.
func (a FedNova) Local(c *fl.Client, _ *fl.None, in novaDown) novaUp {
	w := c.Copy(in.Model)
	stepCount := countEffectiveSteps(c.Optimizer(), c.Fit(w).Steps)
	update := a.Update(c, w, in.Model)
	update.Value.Trainable().Scale(in.Work / stepCount)
	return novaUp{update, update.Weight * stepCount, update.Weight}
}

// Merge corrects s̄ by the steps actually taken, which differ only under a custom trainer, and updates the model.
func (FedNova) Merge(s *fl.Server, mean *float64, total novaUp) {
	total.Update.Value.Trainable().Scale(total.Work / total.Weight / *mean)
	s.Apply(total.Update.Value)
}

// countEffectiveSteps returns the sum over the steps j of (1 − ρʲ)/(1 − ρ), for the momentum ρ.
func countEffectiveSteps(o optim.Optimizer, steps int) (sum float64) {
	sgd, _ := o.(optim.SGD)
	for term := 0.0; steps > 0; steps-- {
		term = 1 + sgd.Momentum*term
		sum += term
	}
	return sum
}
