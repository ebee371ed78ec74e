package algo_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

const positionCount = 5

// taggerModel gives three logits at each position, from the two inputs there.
type taggerModel struct{ Normalizes bool }

func (taggerModel) ListInputs() []string { return []string{"x", "offset"} }

func (m taggerModel) Build(task nn.Task) (nn.Network, error) {
	return task.WithHead(func(p nn.Params, x graph.Value) graph.Value {
		inputs := task.SplitInputs(x)
		z := nn.Linear(p.In("fc"), inputs[0].Sub(inputs[1]).Unsqueeze(-1), 8)
		if m.Normalizes {
			z = nn.BatchNorm(p.In("norm"), z)
		}
		return z.Tanh()
	}), nil
}

// newTaggingData returns clients whose class at a position is x − offset + 1. The last position has no label.
func newTaggingData(t *testing.T) *data.Dataset {
	shape := []int{positionCount}
	schema := data.Schema{
		Shape: []int{2 * positionCount}, Inputs: []dataset.Input{{Name: "x", Shape: shape}, {Name: "offset", Shape: shape}},
		Targets: positionCount, LabelShape: shape, Classes: 3,
	}
	r := rand.New(rand.NewPCG(1, 2))
	var clients data.Clients
	for _, id := range []string{"a", "b", "c", "d", "e", "f"} {
		x, y := make([][]float64, 12), []int{}
		for i := range x {
			x[i] = make([]float64, 2*positionCount)
			for j := range positionCount {
				class, offset := r.IntN(3), r.NormFloat64()
				x[i][j], x[i][positionCount+j], y = float64(class-1)+offset, offset, append(y, class)
			}
			y[len(y)-1] = -100
		}
		set, err := data.FromSlices(schema, x, y)
		if err != nil {
			t.Fatal(err)
		}
		clients = append(clients, data.Client{ID: id, Train: set, Validation: set, Test: set})
	}
	return &data.Dataset{Schema: schema, Clients: clients}
}

func TestPositionsAndSeveralInputsTrainOrAreRejected(t *testing.T) {
	rejectedNames := []string{"fedcp", "feddbe", "feddistill", "fedem", "fedgen", "fedgh", "fedlc", "fedntd", "fedpac", "fedproto", "fedrod", "fedtgp", "fml", "gpfl", "moon"}
	forEachAlgorithm(t, func(t *testing.T, config fl.Config, info fl.Info) {
		name, _ := fl.Algorithms.NameOf(config.Algorithm)
		config.Data, config.Model.Net, config.Train.Optimizer = newTaggingData(t), taggerModel{Normalizes: name == "fedbn"}, optim.SGD{LR: 0.1}
		if slices.Contains(rejectedNames, name) || info.Needs&fl.NeedsAdapters != 0 { // the tagger has no adapters
			_, err := fl.New(config)
			if _, ok := errors.AsType[*option.Error](err); !ok {
				t.Errorf("got %v, expected a configuration error", err)
			}
			return
		}
		_, trained := runToCompletion(t, config)
		config.Rounds = 1
		_, first := runToCompletion(t, config)
		if before, after := first.Main()["loss"], trained.Main()["loss"]; !(after < before) {
			t.Errorf("the loss went from %v in the first round to %v in the last", before, after)
		}
	})
}
