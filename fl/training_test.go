package fl_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// trainer adapts a function.
type trainer struct {
	fit func(c *fl.Client, w nn.Weights) fl.Stats
}

func (t trainer) Fit(c *fl.Client, w nn.Weights) fl.Stats { return t.fit(c, w) }

func TestTrainingKnownValues(t *testing.T) {
	for name, c := range map[string]struct {
		clients  [][]float64
		change   func(*fl.Config)
		expected float64
	}{
		"updates are weighted by examples": {[][]float64{{4, 4, 4}, {8}}, func(*fl.Config) {}, (3*2 + 4) / 4.0},
		"and only over those who report": {[][]float64{{4, 4, 4}, {8}, {100}}, func(c *fl.Config) {
			c.Sampling.Dropped = [][]string{{"c"}}
		}, 2.5},
		"an empty client has no weight": {[][]float64{{4}, {}}, func(c *fl.Config) {
			c.Algorithm = algo.FedAvg{Averaging: fl.Averaging{Weighting: "uniform"}}
		}, 2},
		"a short batch is divided by its size": {[][]float64{{4, 4, 10}}, func(c *fl.Config) { c.Train.BatchSize = 2 }, 2 + (10-2)/2.0},
		"steps wrap around": {[][]float64{{4, 10}}, func(c *fl.Config) {
			c.Train.BatchSize, c.Train.Steps = 1, 3
		}, 5}, // 2, 6, 5
		"each client starts from the global model, with a new optimizer": {[][]float64{{4}, {4}, {4}}, func(c *fl.Config) {
			c.Workers, c.Rounds, c.Train.Optimizer = 1, 2, optim.SGD{LR: 0.25, Momentum: 0.9}
		}, 3},
		"the proximal term shows from the second step": {[][]float64{{4}}, func(c *fl.Config) {
			c.Algorithm, c.Train.Epochs = algo.FedProx{Mu: new(1.0)}, 2
		}, 2 + 1 - 0.25*2},
		"the schedule starts in round 2": {[][]float64{{4}}, func(c *fl.Config) {
			c.Rounds, c.Train.Schedule = 2, optim.Exponential{Gamma: 0.5}
		}, 2 + 0.5},
		"a client's own settings": {[][]float64{{4}, {4}, {4}}, func(c *fl.Config) {
			c.Train.Clients = map[string]fl.Override{"b": {Epochs: 2}, "c": {LR: 0.5}}
		}, (2 + 3 + 4) / 3.0},
		"a trainer's size is its weight": {[][]float64{{4, 4, 4}, {8}}, func(c *fl.Config) {
			c.Train.Trainer = trainer{func(c *fl.Client, w nn.Weights) fl.Stats {
				c.SetSize(1)
				return c.Fit(w)
			}}
		}, 3},
		"a trainer in plain Go": {[][]float64{{4, 4, 10}}, func(c *fl.Config) {
			c.Train.BatchSize, c.Train.Trainer = 2, plainGo
		}, 6},
		"a trainer's step gets the algorithm's penalty": {[][]float64{{4}}, func(c *fl.Config) {
			c.Algorithm, c.Train.Epochs = algo.FedProx{Mu: new(1.0)}, 2
			c.Train.Trainer = trainer{func(c *fl.Client, w nn.Weights) fl.Stats {
				return c.Loop(func(s *fl.Step) { s.Minimize(s.Loss(s.Read(w)), w) })
			}}
		}, 2.5},
	} {
		config := newBiasConfig(c.clients...)
		c.change(&config)
		sim, _ := runToCompletion(t, config)
		assertClose(t, name+": the bias", bias(sim.Shared()), c.expected)
	}
}

var plainGo = trainer{func(c *fl.Client, w nn.Weights) (stats fl.Stats) {
	g := c.Zeros(w)
	for _, batch := range c.Batches() {
		c.Gradient(g, w, batch)
		w.AddScaled(-c.LR(), g)
		stats.Steps++
	}
	return stats
}}

func TestATrainerCannotDropAPenalty(t *testing.T) {
	config := newBiasConfig([]float64{4})
	config.Algorithm, config.Train.Trainer = algo.FedProx{Mu: new(1.0)}, plainGo
	if _, err := fl.New(config); err == nil || !strings.Contains(err.Error(), "penalty") {
		t.Errorf("actual %v", err)
	}
}

func TestCustomTrainerStatsAreCounted(t *testing.T) {
	config := newBiasConfig([]float64{4})
	config.Train.Trainer = trainer{func(*fl.Client, nn.Weights) fl.Stats { return fl.Stats{Steps: 1, Examples: 7, Loss: 0.5} }}
	if sim, r := runToCompletion(t, config); sim.Totals().Examples != 7 || *r.Train.Loss != 0.5 {
		t.Errorf("actual %d examples and %s", sim.Totals().Examples, marshalResult(r))
	}
}

func TestTrainingMetrics(t *testing.T) {
	config := newBiasConfig([]float64{4, 4, 10}, []float64{2})
	config.Algorithm, config.Train.BatchSize = algo.FedProx{Mu: new(1.0)}, 2
	sim, r := runToCompletion(t, config)
	assertClose(t, "the loss, over examples and without the penalty", *r.Train.Loss, (16+16+64+4)/4.0)
	assertClose(t, "the update norm", *r.Train.UpdateNorm, (5.5+1)/2)
	if expected := (fl.Traffic{Up: 2 * (8 + 8), Down: 2 * 8}); r.Train.Clients != 2 || sim.Totals().Examples != 4 || r.Traffic != expected {
		t.Errorf("actual %d clients, %d examples and %+v", r.Train.Clients, sim.Totals().Examples, r.Traffic)
	}
}

func TestClassWeights(t *testing.T) {
	// From zero logits, the slope of each example's loss is ±1/2, and the rate is 1/4.
	for name, c := range map[string]struct {
		schema   data.Schema
		loss     nn.Loss
		labels   []float64
		weights  fl.ClassWeights
		expected float64 // of the first bias
	}{
		"classes":       {data.Schema{Targets: 1, Classes: 2}, nn.CrossEntropy{}, []float64{0, 1, 1}, fl.ClassWeights{Each: []float64{6, 1}}, (6 - 2) / 8.0 / 8},
		"balanced":      {data.Schema{Targets: 1, Classes: 2}, nn.CrossEntropy{}, []float64{0, 1, 1}, fl.ClassWeights{Rule: "balanced"}, 0},
		"binary":        {data.Schema{Targets: 1, Classes: 2}, nn.BCE{}, []float64{0, 0, 1}, fl.ClassWeights{Each: []float64{1, 5}}, (5 - 2) / 3.0 / 8},
		"binary, even":  {data.Schema{Targets: 1, Classes: 2}, nn.BCE{}, []float64{0, 0, 1}, fl.ClassWeights{Rule: "balanced"}, 0},
		"tags":          {data.Schema{Targets: 2}, nn.BCE{}, []float64{1, 0, 0, 0}, fl.ClassWeights{Each: []float64{3, 1}}, (3 - 1) / 4.0 / 8},
		"tags, by rule": {data.Schema{Targets: 2}, nn.BCE{}, []float64{1, 0, 0, 0, 0, 1}, fl.ClassWeights{Rule: "balanced"}, 0},
	} {
		c.schema.Shape = []int{1}
		config := newBiasConfig()
		config.Data = &data.Dataset{Schema: c.schema, Clients: data.Clients{{ID: "a", Train: targets(c.schema, c.labels...)}}}
		config.Train.Loss, config.Train.ClassWeights = c.loss, &c.weights
		if _, ce := c.loss.(nn.CrossEntropy); ce || c.schema.Targets == 2 {
			config.Model.Start = zeroHead(2)
		}
		sim, r := runToCompletion(t, config)
		assertClose(t, name+": the bias", bias(sim.Shared()), c.expected)
		assertClose(t, name+": the reported loss", *r.Train.Loss, math.Ln2)
	}
}

func TestEachPassIsAPermutation(t *testing.T) {
	config := newBiasConfig([]float64{0, 1, 2, 3, 4, 5, 6})
	var seen []float32
	config.Train.BatchSize, config.Train.Epochs, config.Train.Shuffle = 3, 2, new(true)
	config.Train.Trainer = trainer{func(c *fl.Client, _ nn.Weights) fl.Stats {
		return c.Loop(func(s *fl.Step) { s.Watch(s.Y, func(y []float32) { seen = append(seen, y...) }) })
	}}
	runToCompletion(t, config)
	if len(seen) != 14 || slices.Equal(seen[:7], seen[7:]) {
		t.Fatalf("two passes saw %v", seen)
	}
	for pass := range slices.Chunk(seen, 7) {
		if slices.Sort(pass); !slices.Equal(pass, []float32{0, 1, 2, 3, 4, 5, 6}) {
			t.Errorf("a pass saw %v", pass)
		}
	}
}

// logging logs from a step, a client and the server.
type logging struct{ fl.Averaging }

func (logging) Local(c *fl.Client, _ *fl.None, _ nn.Weights) fl.Delta {
	c.Loop(func(s *fl.Step) { s.Log("label", s.Y) })
	c.Log("size", float64(c.Size()))
	return fl.Delta{}
}

func (logging) Merge(s *fl.Server, _ *fl.None, _ fl.Delta) { s.Log("cohort", float64(len(s.Cohort()))) }

func TestLogs(t *testing.T) {
	config := newBiasConfig([]float64{1, 2, 6}, []float64{7})
	config.Algorithm, config.Train.BatchSize = logging{}, 2
	if _, r := runToCompletion(t, config); !strings.Contains(marshalResult(r), `"logs":{"cohort":2,"label":4,"size":2}`) {
		t.Error(marshalResult(r))
	}
}

func TestStatisticsTakeThePlainMean(t *testing.T) {
	config := newBiasConfig()
	set := func(x ...float64) data.Set {
		return must(data.FromSlices(zeroInputSchema, [][]float64{x[:1], x[1:]}, x))
	}
	config.Data.Clients = data.Clients{{ID: "a", Train: set(1, 3)}, {ID: "b", Train: set(2, 6)}}
	config.Model = fl.Model{Net: nn.Task{Outputs: 1}.WithHead(nn.BatchNorm)}
	config.Train.Clients = map[string]fl.Override{"b": {Epochs: 2}}
	for _, change := range []func(*fl.Config){
		func(*fl.Config) {},
		func(c *fl.Config) { c.ServerOptimizer = optim.FedAdam{} },
		func(c *fl.Config) { c.Algorithm = algo.Scaffold{Averaging: fl.Averaging{ServerLR: 5}} },
		func(c *fl.Config) { c.Algorithm = algo.FedDyn{} },
		func(c *fl.Config) { c.Algorithm = algo.FedNova{} },
		func(c *fl.Config) { c.Algorithm = algo.QFedAvg{} },
	} {
		config := config
		change(&config)
		sim, _ := runToCompletion(t, config)
		value := func(name string) float64 { return float64(sim.Shared().Tensor("encoder." + name).Data[0]) }
		assertClose(t, "the mean", value("running_mean"), (0.1*2+0.19*4)/2)
		assertClose(t, "the variance", value("running_var"), (0.9+0.1*2+0.81+0.19*8)/2)
		assertClose(t, "the counter", value("num_batches_tracked"), 2) // 1.5, rounded
	}
}

func TestDivergenceNamesTheRoundAndTheClient(t *testing.T) {
	for keepLocal, method := range map[bool]fl.Method{true: algo.FedAvg{}, false: algo.Local{}} {
		config := newBiasConfig([]float64{1}, []float64{1})
		config.Algorithm, config.Rounds, config.KeepLocal = method, 3, keepLocal
		config.Sampling.Scheme = fl.Fixed{Cohorts: [][]string{{"a"}, {"a", "b"}}}
		config.Train.Clients = map[string]fl.Override{"b": {LR: 1e20, Epochs: 4}}
		sim := openSim(t, config)
		_, err := sim.Run(t.Context())
		if !errors.Is(err, fl.ErrDiverged) || !strings.HasPrefix(err.Error(), "round 2: client b:") {
			t.Errorf("%T: actual %v", method, err)
		}
		// Nothing of the failed round is kept, not even by the client that was fine.
		assertClose(t, "the bias of a afterwards", bias(must(sim.Personal(t.Context(), "a"))), 0.5)
	}
}

func TestAServerThatDivergesCannotBeSaved(t *testing.T) {
	config := newBiasConfig([]float64{1e10})
	config.ServerOptimizer = optim.FedAvgM{LR: 1e30}
	sim := openSim(t, config)
	if _, err := sim.Run(t.Context()); !errors.Is(err, fl.ErrDiverged) || !strings.Contains(err.Error(), "global model") {
		t.Errorf("actual %v", err)
	}
	if err := sim.Checkpoint(t.TempDir(), nil); !errors.Is(err, fl.ErrDiverged) {
		t.Errorf("the checkpoint gives %v", err)
	}
}

func TestPanicsBecomeErrors(t *testing.T) {
	for expected, fit := range map[string]func(*fl.Client, nn.Weights) fl.Stats{
		"training_test.go:": func(c *fl.Client, _ nn.Weights) fl.Stats {
			return c.Loop(func(s *fl.Step) { graph.Concat(0, s.X, s.Y) })
		},
		"does not depend": func(c *fl.Client, w nn.Weights) fl.Stats {
			return c.Loop(func(s *fl.Step) { s.Minimize(s.Loss(s.Read(c.Initial())), w) })
		},
		"earlier step": func(c *fl.Client, _ nn.Weights) fl.Stats {
			var kept graph.Value
			c.Loop(func(s *fl.Step) { kept = s.X.Sum() })
			return c.Loop(func(s *fl.Step) { s.Log("kept", kept) })
		},
		"does not match storage of 4 elements": func(c *fl.Client, _ nn.Weights) fl.Stats {
			return c.Loop(func(s *fl.Step) { s.Store(make([]float32, 4), s.Scalar(7)) })
		},
		"no body":            func(c *fl.Client, _ nn.Weights) fl.Stats { return c.Loop() },
		"no Steps":           func(*fl.Client, nn.Weights) fl.Stats { return fl.Stats{} },
		"index out of range": func(_ *fl.Client, w nn.Weights) fl.Stats { return fl.Stats{Steps: len(w.Tensors()[9].Data)} },
	} {
		config := newBiasConfig([]float64{1})
		config.Train.Trainer = trainer{fit}
		if _, err := fl.New(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
}

func TestAWarmStepAllocatesNothing(t *testing.T) {
	allocations := func(steps int) float64 {
		config := fltest.Config(algo.FedProx{Mu: new(1.0)})
		config.Data, config.Model.Net, config.Workers = fltest.Data(2, 8, 8), nn.CNN{Channels: []int{3}, Kernel: 3, Hidden: 5}, 1
		config.Train = fl.Train{Steps: steps, BatchSize: 4, ClipNorm: 1, Optimizer: optim.Adam{}}
		sim := openSim(t, config)
		return testing.AllocsPerRun(3, func() { must(sim.Round(t.Context(), "c0")) })
	}
	// The race detector and the garbage collector add a few of their own.
	if baseCount, many := allocations(10), allocations(510); many > baseCount+25 {
		t.Errorf("10 steps allocate %v times, and 510 steps %v", baseCount, many)
	}
}
