package fltest

import (
	"math/rand/v2"
	"strconv"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// Config returns a small problem for an algorithm: a few shuffled rounds of an MLP on [Data], with some of the
// clients in each, unless it needs them all.
func Config(algorithm fl.Method) fl.Config {
	config := fl.Config{
		Seed:      1,
		Rounds:    4,
		Data:      Data(6),
		Model:     fl.Model{Net: nn.MLP{Hidden: []int{9}}},
		Algorithm: algorithm,
		Train:     fl.Train{Epochs: 2, BatchSize: 4, Optimizer: optim.SGD{LR: 0.05}},
		Eval:      fl.Eval{Every: 1},
	}
	info, err := fl.Describe(algorithm)
	if err == nil && info.Needs&fl.NeedsEveryClient == 0 && !info.Pooled {
		config.Sampling.Clients = 4
	}
	if info.Needs&fl.NeedsAdapters != 0 {
		config.Model.Net = NewLoRANetwork()
	}
	return config
}

// Data returns six clients, "c0" to "c5", of unequal sizes and label mixes. Their examples have the given shape, and
// are in three classes. All three splits have some.
func Data(shape ...int) *data.Dataset {
	schema := data.Schema{Shape: shape, Targets: 1, Classes: 3}
	r := rand.New(rand.NewPCG(1, 2))
	draw := func(client, n int) data.Set {
		x, y := make([][]float64, n), make([]int, n)
		for i := range x {
			y[i] = (client + r.IntN(2)*r.IntN(3)) % schema.Classes
			for j := range schema.Width() {
				x[i] = append(x[i], float64((j+y[i])%schema.Classes-1)+r.NormFloat64())
			}
		}
		set, err := data.FromSlices(schema, x, y)
		if err != nil {
			panic(err) // only a shape that is not positive gets here
		}
		return set
	}
	var clients data.Clients
	for k, n := range []int{13, 3, 22, 9, 16, 8} {
		clients = append(clients, data.Client{ID: "c" + strconv.Itoa(k), Train: draw(k, n), Validation: draw(k, 4), Test: draw(k, 5+k)})
	}
	return &data.Dataset{Schema: schema, Clients: clients}
}
