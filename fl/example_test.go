package fl_test

import (
	"context"
	"fmt"
	"log"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// Two clients each see half of the line y = 2x + 1.
func Example() {
	schema := data.Schema{Shape: []int{1}, Targets: 1}
	left, _ := data.FromSlices(schema, [][]float64{{-2}, {-1}}, []float64{-3, -1})
	right, _ := data.FromSlices(schema, [][]float64{{1}, {2}}, []float64{3, 5})

	sim, err := fl.New(fl.Config{
		Rounds:    100,
		Data:      &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "left", Train: left}, {ID: "right", Train: right}}},
		Model:     fl.Model{Net: nn.LinearModel{}},
		Algorithm: algo.FedAvg{},
		Train:     fl.Train{Loss: nn.MSE{}, Optimizer: optim.SGD{LR: 0.1}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer sim.Close()
	if _, err := sim.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	w := sim.Shared()
	fmt.Printf("y = %.2fx + %.2f\n", w.Tensor("head.weight").Data[0], w.Tensor("head.bias").Data[0])
	// Output: y = 2.00x + 1.00
}

// Peek is a trainer that looks at a traced value.
type Peek struct{}

func (Peek) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	return c.Loop(func(s *fl.Step) {
		loss := s.Loss(s.Read(w))
		s.Watch(loss, func(values []float32) { fmt.Println("loss", values) })
		s.Minimize(loss, w)
	})
}

func ExampleStep_Watch() {
	config := newBiasConfig([]float64{4})
	config.Train.Epochs, config.Train.Trainer = 3, Peek{}
	sim := must(fl.New(config))
	defer sim.Close()
	must(sim.Round(context.Background(), "a"))
	// Output:
	// loss [16]
	// loss [4]
	// loss [1]
}
