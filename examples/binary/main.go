// Binary trains a classifier on three clients whose data are Go slices, with its own network, training step and
// metric.
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

var schema = data.Schema{Shape: []int{2}, Targets: 1, Classes: 2}

// points draws n points around x = center. A point is positive if it lies in the unit circle.
func points(r *rand.Rand, n int, center float64) data.Set {
	x, y := make([][]float64, n), make([]int, n)
	for i := range x {
		x[i] = []float64{center + r.NormFloat64(), r.NormFloat64()}
		if x[i][0]*x[i][0]+x[i][1]*x[i][1] < 1 {
			y[i] = 1
		}
	}
	set, err := data.FromSlices(schema, x, y)
	if err != nil {
		log.Fatal(err)
	}
	return set
}

// Jitter is a training step that adds noise to the inputs, and logs how confident the model is.
type Jitter struct{ Width float64 }

// Fit implements fl.Trainer.
func (t Jitter) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	return c.Loop(func(s *fl.Step) {
		noise := s.X.Graph().Uniform(s.X.Shape()...).Shift(-0.5).Scale(t.Width)
		logits := c.Net().Forward(s.Read(w), s.X.Add(noise))
		s.Log("confidence", logits.Abs().Sigmoid())
		s.Minimize(s.Criterion(logits), w)
	})
}

// Specificity is the fraction of the negatives that are predicted correctly.
type Specificity struct{}

// Measure implements metric.Metric.
func (Specificity) Measure(p metric.Predictions) map[string]float64 {
	var negatives, found float64
	for i, y := range p.Labels {
		if y == 0 {
			negatives++
			if p.Outputs[i] <= 0 {
				found++
			}
		}
	}
	return map[string]float64{"specificity": found / negatives} // NaN omits the metric
}

func main() {
	r := rand.New(rand.NewPCG(1, 2))
	var clients data.Clients
	for i, id := range []string{"west", "middle", "east"} {
		clients = append(clients, data.Client{ID: id, Train: points(r, 400, float64(i-1)), Test: points(r, 200, float64(i-1))})
	}
	net := nn.Task{Outputs: 1}.WithHead(func(p nn.Params, x graph.Value) graph.Value {
		return nn.Linear(p.In("fc"), x, 16).Tanh()
	})

	sim, err := fl.New(fl.Config{
		Rounds:    30,
		Data:      &data.Dataset{Schema: schema, Clients: clients},
		Model:     fl.Model{Net: net},
		Algorithm: algo.FedAvg{},
		Train:     fl.Train{BatchSize: 20, Loss: nn.BCE{}, Optimizer: optim.SGD{LR: 0.3}, Trainer: Jitter{Width: 0.1}},
		Eval:      fl.Eval{Every: 10, Metrics: []metric.Metric{metric.AUROC{}, Specificity{}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	results, err := sim.Run(context.Background())
	sim.Close()
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range results {
		fmt.Printf("round %d: accuracy %.2f, AUROC %.2f, specificity %.2f, confidence %.2f\n",
			r.Round, r.Shared["accuracy"], r.Shared["auroc"], r.Shared["specificity"], r.Logs["confidence"])
	}
}
