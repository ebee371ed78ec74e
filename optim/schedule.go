package optim

import (
	"math"

	"github.com/starling/starling/option"
)

// A Schedule changes the clients' learning rate from round to round. Its exported fields are its options.
type Schedule interface {
	// Factor returns the multiplier of the learning rate after the given number of completed rounds.
	Factor(roundCount int) float64
}

// Schedules is the registry of schedules that an experiment file can name.
var Schedules = option.NewRegistry[Schedule]("schedule")

func init() {
	Schedules.Register("step", Stepwise{}, "Step decay of the learning rate, as PyTorch's StepLR.")
	Schedules.Register("exponential", Exponential{}, "Exponential decay of the learning rate, as PyTorch's ExponentialLR.")
	Schedules.Register("cosine", Cosine{}, "Cosine annealing of the learning rate, as PyTorch's CosineAnnealingLR.")
}

// Stepwise is PyTorch's StepLR.
type Stepwise struct {
	Every int     `required:"" range:"[1,inf)" doc:"Rounds between two decays of the learning rate."`
	Gamma float64 `default:"0.1" range:"(0,1]" doc:"Multiplicative factor of each decay."`
}

// Factor implements [Schedule].
func (s Stepwise) Factor(roundCount int) float64 {
	return math.Pow(s.Gamma, float64(roundCount/s.Every))
}

// Exponential is PyTorch's ExponentialLR.
type Exponential struct {
	Gamma float64 `default:"0.99" range:"(0,1]" doc:"Multiplicative decay factor of each round."`
}

// Factor implements [Schedule].
func (s Exponential) Factor(roundCount int) float64 { return math.Pow(s.Gamma, float64(roundCount)) }

// Cosine is PyTorch's CosineAnnealingLR, except that it stays at its last round's rate afterwards.
type Cosine struct {
	Rounds int     `range:"[1,inf)" doc:"Length of the annealing in rounds; by default the run's rounds, which then cannot be changed on resuming."`
	Floor  float64 `range:"[0,1)" doc:"Minimum learning rate, as a fraction of the initial one."`
}

// Factor implements [Schedule].
func (s Cosine) Factor(roundCount int) float64 {
	progress := float64(min(roundCount, s.Rounds-1)) / float64(s.Rounds)
	return s.Floor + (1-s.Floor)*(1+math.Cos(math.Pi*progress))/2
}
