package algo_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/fleet"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

func listRanks(ranks ...int) algo.ClientRanks {
	return algo.ClientRanks{Ranks: algo.Ranks{List: ranks}}
}

// fixedAdapterTrainer checks FLoRA's new adapters, and replaces their random A by that of the reference.
type fixedAdapterTrainer struct{}

func (fixedAdapterTrainer) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	for _, adapter := range c.Net().Adapters {
		a := w.Tensor(adapter.A())
		largest := float64(max(slices.Max(a.Data), -slices.Min(a.Data)))
		if largest == 0 || largest > 1/math.Sqrt(float64(a.Shape[1])) || nn.Of(w.Tensor(adapter.B())).Norm() != 0 {
			panic(fmt.Errorf("%s does not start as in PEFT", adapter.Layer))
		}
		for i := range a.Data {
			a.Data[i] = float32(0.4 * math.Sin(float64(i*i+3*c.Round()+int(c.ID()))))
		}
	}
	return c.Fit(w)
}

// The expected logits are from tools/fixtures/adapters.py.
func TestLoRAMethodsMatchPyTorch(t *testing.T) {
	var fixture struct {
		Clients []struct {
			X [][]float32
			Y []int
		}
		Initial map[string]struct {
			Shape  []int
			Values []float32
		}
		Cases []struct {
			Algorithm string
			Ranks     []int
			IsNew     bool
			Logits    [][]float64
		}
	}
	text, err := os.ReadFile("testdata/lora.json")
	if err = errors.Join(err, json.Unmarshal(text, &fixture)); err != nil {
		t.Fatal(err)
	}
	schema, clients := data.Schema{Shape: []int{6}, Targets: 1, Classes: 3}, data.Clients{}
	for k, c := range fixture.Clients {
		set, err := data.FromSlices(schema, c.X, c.Y)
		if err != nil {
			t.Fatal(err)
		}
		clients = append(clients, data.Client{ID: strconv.Itoa(k), Train: set, Test: set})
	}
	for _, c := range fixture.Cases {
		t.Run(fmt.Sprint(c.Algorithm, c.Ranks), func(t *testing.T) {
			config := fl.Config{
				Rounds: 4, Data: &data.Dataset{Schema: schema, Clients: clients}, Model: fl.Model{Net: fltest.NewLoRANetwork()},
				Train:    fl.Train{Epochs: 3, BatchSize: 100, Optimizer: optim.SGD{LR: 0.3}},
				Sampling: fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"0", "1", "2"}, {"1", "2"}, {"0", "2"}, {"0", "1"}}}},
			}
			switch config.Algorithm, _ = fl.Algorithms.Lookup(c.Algorithm); c.Algorithm {
			case "flexlora":
				config.Algorithm = algo.FlexLoRA{ClientRanks: listRanks(c.Ranks...)}
			case "flora":
				config.Algorithm, config.Train.Trainer = algo.FLoRA{ClientRanks: listRanks(c.Ranks...)}, fixedAdapterTrainer{}
			}
			for name, tensor := range fixture.Initial {
				if c.IsNew && strings.Contains(name, "lora_B") {
					tensor.Values = nil
				}
				config.Model.Start = nn.Join(config.Model.Start, nn.New(name, tensor.Values, tensor.Shape...))
			}
			sim, _ := runToCompletion(t, config)
			for k, client := range clients {
				w := sim.Shared()
				if !sim.HasCompleteGlobalModel() {
					w, _ = sim.Personal(t.Context(), client.ID)
				}
				p, err := sim.Predict(t.Context(), w, client.Test)
				if err != nil {
					t.Fatal(err)
				}
				for i, expected := range c.Logits[k] {
					if math.Abs(float64(p.Outputs[i])-expected) > 1e-4 {
						t.Fatalf("logit %d of client %d is %v, expected %v", i, k, p.Outputs[i], expected)
					}
				}
			}
		})
	}
}

func TestLoRATraffic(t *testing.T) {
	const (
		rank, head, dense = 4 * (6 + 8 + 8 + 7), 4 * (7*3 + 3), 4 * (6*8 + 8*7) // bytes of the test network
		a, b              = 4 * 3 * (6 + 8), 4 * 3 * (8 + 7)
		number            = 8 // a weight, an id or a rank
	)
	byID := algo.ClientRanks{Ranks: algo.Ranks{ByClient: map[string]int{"c0": 1, "c1": 2}}}
	for _, c := range []struct {
		method   fl.Method
		up, down int64 // of c0, after c0 and c1 have trained twice and c0 once alone
	}{
		{algo.FFALoRA{}, b + head + number, b + head},
		{algo.FedSALoRA{}, a + head + number, a + head},
		{algo.FedSALoRA{LocalHead: true}, a + number, a},
		{algo.FedExLoRA{}, 3*rank + head + 3*number, 3*rank + head},
		{algo.FlexLoRA{ClientRanks: byID}, rank + head + 3*number, rank + head},
		{algo.FLoRA{ClientRanks: byID}, rank + head + 3*number, rank + head + number},
	} {
		config := fltest.Config(c.method)
		config.Rounds, config.Sampling = 0, fl.Sampling{}
		sim, last := runToCompletion(t, config)
		measure := func(cohort ...string) fl.Traffic {
			before := last.Traffic
			var err error
			if last, err = sim.Round(t.Context(), cohort...); err != nil {
				t.Fatal(err)
			}
			return fl.Traffic{Up: last.Traffic.Up - before.Up, Down: last.Traffic.Down - before.Down}
		}
		measure("c0", "c1")
		measure("c0", "c1")
		residual := measure("c0")
		if actual := measure("c0"); actual.Up != c.up || actual.Down != c.down {
			t.Errorf("%T: the traffic is %+v, expected %d up and %d down", c.method, actual, c.up, c.down)
		}
		if _, changesBase := c.method.(algo.FedExLoRA); changesBase {
			if newcomer := measure("c2"); residual.Down != c.down+3*rank || newcomer.Down != c.down+dense {
				t.Errorf("one residual makes a download of %d, and all of them %d", residual.Down, newcomer.Down)
			}
		}
	}
}

func TestClockCountsEachClientsRank(t *testing.T) {
	config := fltest.Config(algo.FlexLoRA{ClientRanks: listRanks(1, 3)})
	config.Sampling, config.Rounds, config.Clock = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c1"}}}}, 1, new(fl.Clock)
	config.Clock.Bandwidth = &fleet.Distribution{All: 1000}
	_, large := runToCompletion(t, config)
	config.Algorithm = algo.FlexLoRA{ClientRanks: listRanks(1, 1)}
	_, small := runToCompletion(t, config)
	config.Algorithm = algo.FlexLoRA{ClientRanks: listRanks(3, 1)}
	_, smallAfterLarge := runToCompletion(t, config)
	if large.Clock.Seconds <= small.Clock.Seconds || small.Clock.Seconds != smallAfterLarge.Clock.Seconds {
		t.Errorf("rank 3 takes %v s, and rank 1 takes %v s, or %v s beside rank 3", large.Clock.Seconds, small.Clock.Seconds, smallAfterLarge.Clock.Seconds)
	}
}

func TestSharesDivideTheClients(t *testing.T) {
	var uploads []int64
	for _, ranks := range []algo.ClientRanks{listRanks(3, 1, 1), {Ranks: algo.Ranks{List: []int{3, 1}}, Shares: []float64{0.33, 0.67}}} {
		config := fltest.Config(algo.FLoRA{ClientRanks: ranks})
		config.Sampling, config.Rounds = fl.Sampling{}, 1
		_, result := runToCompletion(t, config)
		uploads = append(uploads, result.Traffic.Up)
	}
	if uploads[0] != uploads[1] {
		t.Errorf("the uploads are %v, expected the same for two clients of rank 3 and four of rank 1", uploads)
	}
}

func TestConformanceOnAdapters(t *testing.T) {
	for _, method := range []fl.Method{
		algo.FlexLoRA{ClientRanks: listRanks(1, 3, 2)},
		algo.FLoRA{ClientRanks: algo.ClientRanks{Ranks: algo.Ranks{List: []int{5, 1}}, Shares: []float64{0.5, 0.5}}},
		algo.Ditto{}, algo.APFL{}, algo.FedPer{}, algo.Local{},
	} {
		config := fltest.Config(method)
		config.Model.Net = fltest.NewLoRANetwork()
		if err := fltest.Check(t.Context(), config); err != nil {
			t.Errorf("%T: %v", method, err)
		}
	}
}

func TestInvalidLoRASettingsAreRejected(t *testing.T) {
	requireError := func(config fl.Config, key, substring string) {
		t.Helper()
		_, err := fl.New(config)
		if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != key || !strings.Contains(e.Msg, substring) {
			t.Errorf("%T: got %v, expected an error at %s containing %q", config.Algorithm, err, key, substring)
		}
	}
	for _, method := range []fl.Method{algo.FFALoRA{}, algo.FedSALoRA{}, algo.FedExLoRA{}, algo.FlexLoRA{}, algo.FLoRA{}} {
		config := fltest.Config(method)
		config.Model.Frozen = []string{"encoder.fc1.lora_A"}
		requireError(config, "model.frozen", "only one")
		config.Model = fl.Model{Net: nn.MLP{}}
		requireError(config, "model", "LoRA")
	}
	withShares := func(shares ...float64) algo.ClientRanks {
		return algo.ClientRanks{Ranks: algo.Ranks{List: []int{1, 2}}, Shares: shares}
	}
	for _, c := range []struct {
		ranks          algo.ClientRanks
		key, substring string
	}{
		{listRanks(0), "ranks", "from 1"},
		{listRanks(4), "ranks", "model.lora.rank"},
		{listRanks(1, 1, 1, 1, 1, 1, 1), "ranks", "only 6 clients"},
		{algo.ClientRanks{Ranks: algo.Ranks{ByClient: map[string]int{"c9": 1}}}, "ranks", "c9"},
		{withShares(1), "shares", "as many"},
		{withShares(0.95, 0.05), "shares", "no client has rank 2"},
		{withShares(0.5, 0.6), "shares", "sum to 1"},
	} {
		requireError(fltest.Config(algo.FlexLoRA{ClientRanks: c.ranks}), "algorithm."+c.key, c.substring)
	}
}
