package privacy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/privacy"
)

const (
	sensitivityClip     = 1e-2
	batchNormExperiment = "{data: {name: synthetic}, model: {layers: [{linear: 5}, batch-norm, linear]}}"
)

// createRandomClients returns clients with random ids, sizes, inputs and labels, in no order.
func createRandomClients(r *rand.Rand, schema data.Schema) (clients data.Clients) {
	for range 24 {
		x, y := make([][]float32, 6+2*r.IntN(5)), []int{}
		for i := range x {
			for range schema.Width() {
				x[i] = append(x[i], float32(r.NormFloat64()))
			}
			y = append(y, r.IntN(schema.Classes))
		}
		clients = append(clients, data.Client{ID: fmt.Sprint("site", r.Uint64()), Train: must(data.FromSlices(schema, x, y))})
	}
	return clients
}

// randomStage multiplies each update by draws from its stream.
type randomStage struct{}

func (randomStage) Prepare(*fl.Setup) (fl.Hooks, error) {
	return fl.Hooks{Name: "random", Compress: func(u *fl.Upload) {
		for _, t := range u.Value.Tensors() {
			for i := range t.Data {
				t.Data[i] *= float32(u.Rand().NormFloat64())
			}
		}
	}}, nil
}

// randomTrainer trains on two examples that it draws from the client's stream.
type randomTrainer struct{}

func (randomTrainer) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	return c.WithData(data.Pick(c.Data(data.Train), c.Rand().Perm(c.Size())[:2])).Fit(w)
}

// TestSensitivity removes one client, which must move the sum of the clipped updates by at most the clip. It covers
// every algorithm that combines with privacy, and what only Go can configure.
func TestSensitivity(t *testing.T) {
	features := map[string]func(*fl.Config){
		"stage":   func(c *fl.Config) { c.Stages = append(c.Stages, randomStage{}) },
		"trainer": func(c *fl.Config) { c.Train.Trainer = randomTrainer{} },
		"augmentation": func(c *fl.Config) {
			c.Data.Augment = func(set data.Set, r *rand.Rand) data.Set {
				return data.Pick(set, slices.Repeat([]int{r.IntN(set.Len())}, set.Len()))
			}
		},
	}
	for _, name := range fl.Algorithms.Names() {
		if method, _ := fl.Algorithms.Lookup(name); must(fl.Describe(method)).UpdateOnly {
			features[name] = func(c *fl.Config) {
				if c.Algorithm = method; name == "fedbn" {
					c.Model.Net = must(starling.Parse("", []byte(batchNormExperiment))).Model.Net
				} else if must(fl.Describe(method)).Needs&fl.NeedsAdapters != 0 {
					c.Model.Net = fltest.NewLoRANetwork()
				}
			}
		}
	}
	schema := data.Schema{Shape: []int{6}, Targets: 1, Classes: 3}
	for name, configure := range features {
		t.Run(name, func(t *testing.T) {
			computeSum := func(seed uint64, clients data.Clients) nn.Weights {
				config := fl.Config{
					Seed: seed, Rounds: 1, Data: &data.Dataset{Schema: schema, Clients: clients}, Algorithm: algo.FedAvg{},
					Model: fl.Model{Net: nn.MLP{Hidden: []int{5}}}, Train: fl.Train{BatchSize: 2},
					Stages: []fl.Stage{privacy.Config{Clip: sensitivityClip, NoiseMultiplier: new(0.)}},
				}
				configure(&config)
				sim := fixture.Open(t, config, config.Stages...)
				start := sim.Shared()
				must(sim.Run(t.Context()))
				return sim.Shared().Sub(start).Scale(float64(len(clients)))
			}
			for seed := range uint64(3) {
				r := rand.New(rand.NewPCG(seed, 0))
				clients := createRandomClients(r, schema)
				removed := int(seed) * r.IntN(len(clients)/2)
				distance := computeSum(seed+1, clients).Sub(computeSum(seed+1, slices.Delete(slices.Clone(clients), removed, removed+1))).Norm()
				if distance > 1.001*sensitivityClip || distance < 0.01*sensitivityClip {
					t.Errorf("seed %d: removing client %d moves the sum by %.3g times the clip, expected (0, 1]", seed, removed, distance/sensitivityClip)
				}
			}
		})
	}
}
