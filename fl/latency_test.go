package fl_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/nn"
)

// The only client has 10 examples, in batches of 5, and passes one a second.
func TestClockChargesEveryPass(t *testing.T) {
	for _, c := range []struct {
		method          fl.Method
		expectedSeconds float64 // of two rounds
	}{
		{algo.FedAvg{}, 20},
		{algo.Ditto{PersonalEpochs: 10}, 220},
		{algo.FedRep{HeadEpochs: 3}, 80},
		{algo.Scaffold{Control: "gradient"}, 40},
		{algo.APFL{}, 40},
		{algo.PFedMe{InnerSteps: 5}, 100},
		{algo.MOON{}, 60},
		{algo.QFedAvg{}, 40},
		{algo.IFCA{Clusters: 3}, 80},
		{algo.FedDBE{}, 30},
		{algo.PerFedAvg{Variant: "hessian-free"}, 2 * (5 + 5 + 2*5)},
		{algo.FedALA{Fraction: 0.5, Threshold: new(0.0), MaxPasses: 4}, 20 + 4*5},
		{algo.FedFomo{}, (2 + 8) + (2 + 2 + 8)},
	} {
		config := fltest.Config(c.method)
		client := clientsOf(config)[0]
		client.Train = data.Slice(data.Concat(slices.Repeat([]data.Set{client.Train}, 10)...), 0, 10)
		config.Data = &data.Dataset{Schema: config.Data.Schema, Clients: data.Clients{client}}
		config.Rounds, config.Sampling, config.Train = 2, fl.Sampling{}, fl.Train{BatchSize: 5}
		clocks := []fl.Clock{{Config: unitSpeed}}
		if must(fl.Describe(c.method)).Unordered {
			clocks = append(clocks, fl.Clock{Config: unitSpeed, Async: fl.FedAsync{}})
		}
		for _, clock := range clocks {
			config.Clock = &clock
			if _, result := runToCompletion(t, config); result.Clock.Seconds != c.expectedSeconds {
				t.Errorf("%T under %T: %v seconds, expected %v", c.method, clock.Async, result.Clock.Seconds, c.expectedSeconds)
			}
		}
	}
}

// convergingTrainer repeats its epoch until the loss is below 1.
type convergingTrainer struct{}

func (convergingTrainer) Fit(c *fl.Client, w nn.Weights) (stats fl.Stats) {
	for stats = c.Fit(w); stats.Loss >= 1; {
		stats = c.Fit(w)
	}
	return stats
}

func TestClockChargesPassesThatDependOnResults(t *testing.T) {
	config := newBiasConfig([]float64{8, 8}) // the epochs' losses are 64, 16, 4, 1 and 0.25
	config.Train.Trainer, config.Clock = convergingTrainer{}, &fl.Clock{Config: unitSpeed}
	if _, result := runToCompletion(t, config); result.Clock.Seconds != 10 {
		t.Errorf("%v seconds, expected 10", result.Clock.Seconds)
	}
}

func TestDeadlineLeavesTimeForPersonalEpochs(t *testing.T) {
	config := newBiasConfig([]float64{8, 8})
	config.Algorithm, config.Train.Epochs = algo.Ditto{PersonalEpochs: 3}, 5
	config.Clock = &fl.Clock{Config: unitSpeed, Deadline: 11, Stragglers: "partial"}
	sim, result := runToCompletion(t, config)
	if assertClose(t, "the bias after two steps", bias(sim.Shared()), 6); *result.Clock != (fl.Timing{Seconds: 10, Partial: 1}) {
		t.Errorf("the clock is %+v, expected 10 seconds", *result.Clock)
	}
}

func TestClockChargesLossQueries(t *testing.T) {
	config := newBiasConfig([]float64{1, 1, 1}, []float64{-8}, []float64{4})
	config.Sampling, config.Clock = fl.Sampling{Scheme: fl.PowerOfChoice{Candidates: 3}, Clients: 1}, &fl.Clock{Config: unitSpeed}
	if _, result := runToCompletion(t, config); result.Clock.Seconds != 3+1 {
		t.Errorf("%v seconds, expected 3 for the losses and 1 for training", result.Clock.Seconds)
	}
}
