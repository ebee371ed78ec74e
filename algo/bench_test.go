package algo_test

import (
	"slices"
	"testing"
	"time"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// passes counts, for each training example of a round, the passes through the network that a method's formulas
// require under its defaults: forward and backward, and forward alone. A method that is not listed has one of the first.
var passes = map[string]struct{ both, forward float64 }{
	"apfl":    {2, 0},
	"ditto":   {2, 0},
	"fedala":  {1, 0.8},
	"fedcp":   {1.12, 1}, // its policy has an eighth of the cnn's products
	"fedem":   {3, 3},
	"fedfomo": {0.8, 0.2 * 5}, // its baseline, and four clients' models
	"fedgen":  {1.025, 0.11},  // its generator has 0.034 of the cnn's products, and makes 32 features for 10 examples
	"fedgh":   {1, 1},
	"fedtgp":  {1, 1}, // without the server's steps
	"fml":     {2, 0},
	"fedntd":  {1, 1},
	"fedpac":  {1, 2},
	"fedrep":  {1, 1},
	"fedsam":  {2, 0},
	"gpfl":    {1.03, 0}, // with its valve
	"ifca":    {1, 2},
	"moon":    {1, 2},
	"pfedme":  {5, 0},
	"qfedavg": {1, 1},
	"qmaml":   {2.0 / 52, 0}, // two batches a round
}

// BenchmarkRound times a round of each method on the cnn, on one core, with four clients of 520 images. x-fedavg is
// its time over FedAvg's, and x-passes its time over what its passes take in FedAvg and in evaluation.
func BenchmarkRound(b *testing.B) {
	images := fltest.Data(1, 28, 28)
	var pooled []data.Set
	for _, c := range images.Clients.(data.Clients) {
		pooled = append(pooled, c.Train)
	}
	set := data.Slice(data.Concat(slices.Repeat(pooled, 8)...), 0, 520)
	cohort, clients := []string{"a", "b", "c", "d"}, data.Clients{}
	for _, id := range cohort {
		clients = append(clients, data.Client{ID: id, Train: set, Test: set})
	}
	images.Clients, images.Classes = clients, 10

	// measureMinTime returns the minimum time of a round, or of an evaluation, once every client has trained twice.
	measureMinTime := func(b *testing.B, name string, models map[string]fl.NamedModel, more func() bool, isEvaluation bool) float64 {
		method, _ := fl.Algorithms.Lookup(name)
		sim, err := fl.New(fl.Config{
			Data: images, Model: fl.Model{Net: nn.CNN{Kernel: 5}}, Models: models, Algorithm: method, Workers: 1,
			Train: fl.Train{BatchSize: 10, Optimizer: optim.SGD{LR: 0.0005}},
		})
		if err != nil {
			b.Skip(err) // fedbn needs batch norm
		}
		defer sim.Close()
		var times []time.Duration
		for len(times) < 2 || more() {
			start := time.Now()
			if isEvaluation {
				_, err = sim.Evaluate(b.Context())
			} else {
				_, err = sim.Round(b.Context(), cohort...)
			}
			if times = append(times, time.Since(start)); err != nil {
				b.Fatal(err)
			}
		}
		return slices.Min(times[2:]).Seconds()
	}
	thrice := func() func() bool {
		n := 0
		return func() bool { n++; return n <= 3 }
	}
	both, forward := measureMinTime(b, "fedavg", nil, thrice(), false), measureMinTime(b, "fedavg", nil, thrice(), true)

	for _, name := range fl.Algorithms.Names() {
		b.Run(name, func(b *testing.B) {
			p, ok := passes[name]
			if !ok {
				p.both = 1
			}
			seconds := measureMinTime(b, name, nil, b.Loop, false)
			b.ReportMetric(seconds/both, "x-fedavg")
			b.ReportMetric(seconds/(p.both*both+p.forward*forward), "x-passes")
		})
	}
	b.Run("heterofl-half-width", func(b *testing.B) {
		models := map[string]fl.NamedModel{"half": {Width: 0.5, Share: 1}}
		passSeconds := measureMinTime(b, "local", models, thrice(), false)
		b.ReportMetric(measureMinTime(b, "heterofl", models, b.Loop, false)/passSeconds, "x-passes")
	})
}
