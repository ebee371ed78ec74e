package fl_test

import (
	"context"
	"errors"
	"io/fs"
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

func TestALoopOfRoundsIsARun(t *testing.T) {
	cohorts := [][]string{{"c4", "c0"}, {}, {"c1", "c2", "c4"}}
	config := fltest.Config(algo.Scaffold{})
	config.Rounds, config.Sampling = 3, fl.Sampling{Scheme: fl.Fixed{Cohorts: cohorts}}
	whole, expected := runToCompletion(t, config)

	sim := openSim(t, config)
	for _, cohort := range cohorts {
		must(sim.Round(t.Context(), cohort...))
	}
	if actual := must(sim.Evaluate(t.Context())); marshalResult(actual) != marshalResult(expected) || !isBitwiseIdentical(sim.Shared(), whole.Shared()) {
		t.Errorf("actual %s\nexpected %s", marshalResult(actual), marshalResult(expected))
	}
	for cohort, expected := range map[string]string{"c9": "no client", "c1 c1": "twice"} {
		if _, err := sim.Round(t.Context(), strings.Fields(cohort)...); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the cohort %q gives %v", cohort, err)
		}
	}
}

func TestChangesBetweenRounds(t *testing.T) {
	config := newBiasConfig([]float64{4}, []float64{8})
	config.KeepLocal = true
	sim := openSim(t, config)
	must(sim.Round(t.Context(), "a", "b"))
	assertClose(t, "b's last weights", bias(must(sim.Personal(t.Context(), "b"))), 4)

	sim.Shared().Scale(0) // a copy
	assertClose(t, "the shared bias", bias(sim.Shared()), 3)
	assertClose(t, "another model's loss", must(sim.EvaluateModel(t.Context(), zeroHead(1))).Shared["loss"], 40)
	if err := errors.Join(sim.SetShared(nn.New("head.bias", []float32{10}, 1)), sim.SetData(data.Client{ID: "a", Train: targets(zeroInputSchema, 20)})); err != nil {
		t.Fatal(err)
	}
	must(sim.Round(t.Context(), "a"))
	assertClose(t, "the bias after the changes", bias(sim.Shared()), 15)
	if sim.SetShared(nn.New("head.bias", nil, 2)) == nil {
		t.Error("a tensor of the wrong shape passes")
	}
}

func TestAnEmptyRoundChangesNothing(t *testing.T) {
	config := newBiasConfig([]float64{4})
	config.ServerOptimizer = optim.FedAvgM{Momentum: 0.9}
	sim := openSim(t, config)
	must(sim.Round(t.Context(), "a"))
	if r := must(sim.Round(t.Context())); r.Round != 2 || r.Train.Clients != 0 || r.Train.Loss != nil || bias(sim.Shared()) != 2 {
		t.Errorf("the bias is %v after %s", bias(sim.Shared()), marshalResult(r))
	}
}

func TestCanceledRoundIsRolledBack(t *testing.T) {
	config := fltest.Config(algo.Ditto{})
	config.Workers = 1
	expected, expectedLast := runToCompletion(t, config)

	ctx, cancel := context.WithCancel(t.Context())
	fits := 0
	config.Train.Trainer = trainer{func(c *fl.Client, w nn.Weights) fl.Stats {
		if fits++; fits == 16 { // in round 2, after some clients have stored their state
			cancel()
		}
		return c.Fit(w)
	}}
	sim := openSim(t, config)
	if _, err := sim.Run(ctx); !errors.Is(err, context.Canceled) || sim.Totals().Rounds != 1 {
		t.Fatalf("actual %v after %d rounds", err, sim.Totals().Rounds)
	}
	if rest := must(sim.Run(t.Context())); marshalResult(rest[2]) != marshalResult(expectedLast) || !isBitwiseIdentical(sim.Shared(), expected.Shared()) {
		t.Errorf("actual %s\nexpected %s", marshalResult(rest[2]), marshalResult(expectedLast))
	}
}

func TestEverySectionResumes(t *testing.T) {
	config := fltest.Config(algo.Scaffold{})
	config.ServerOptimizer, config.Train.Schedule = optim.FedYogi{}, optim.Cosine{}
	config.Incentives = []fl.Incentive{fl.Participation{}, fl.Similarity{}}
	config.Sampling = fl.Sampling{Scheme: fl.BySize{}, Clients: 3, HeldOut: 1, Dropout: &fl.PerClient{All: 0.3}}
	config.Eval = fl.Eval{Clients: 4, Train: true, Gradients: true, FineTune: 1}
	if err := fltest.Check(t.Context(), config); err != nil {
		t.Error(err)
	}
}

func TestSpilledStateIsBitwiseIdentical(t *testing.T) {
	config := fltest.Config(algo.APFL{Alpha: new(0.5)})
	config.Model.Net = nn.MLP{Hidden: []int{300, 300}} // six clients hold 2.2 MB
	_, expected := runToCompletion(t, config)
	config.StateMemory, config.SpillDir = 1, t.TempDir()
	if _, actual := runToCompletion(t, config); marshalResult(actual) != marshalResult(expected) {
		t.Errorf("actual %s\nexpected %s", marshalResult(actual), marshalResult(expected))
	}
}

func TestRestoreValidatesCheckpoint(t *testing.T) {
	dir := t.TempDir()
	sim := openSim(t, fltest.Config(algo.FedAvg{}))
	if _, err := sim.Restore(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty directory gives %v", err)
	}
	if err := sim.Checkpoint(dir, []byte("mine")); err != nil {
		t.Fatal(err)
	}
	if extra := must(sim.Restore(dir)); string(extra) != "mine" {
		t.Errorf("the extra bytes are %q", extra)
	}
	wider := fltest.Config(algo.FedAvg{})
	wider.Model.Net = nn.MLP{Hidden: []int{10}}
	reseeded := fltest.Config(algo.FedAvg{})
	reseeded.Seed++
	for expected, config := range map[string]fl.Config{"seed": reseeded, "of fedavg": fltest.Config(algo.Local{}), "its model": wider} {
		if _, err := openSim(t, config).Restore(dir); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
}

func TestInitialWeights(t *testing.T) {
	config := fltest.Config(algo.Ditto{})
	config.Rounds = 0
	drawn := openSim(t, config).Shared()
	given := drawn.Clone().Fill(0.5)

	config.Model.Start = given
	if sim := openSim(t, config); !isBitwiseIdentical(sim.Shared(), given) || !isBitwiseIdentical(must(sim.Personal(t.Context(), "c3")), given) {
		t.Error("the initial weights do not reach the global model and the personal ones")
	}
	config.Model.Start, config.Model.InitPart = nn.Join(given.Encoder(), nn.New("head.weight", nil, 50, 9)), []string{"encoder"}
	if actual := openSim(t, config).Shared(); !isBitwiseIdentical(actual, nn.Join(drawn, given.Encoder())) {
		t.Error("a part of the initial weights does not leave the rest as drawn")
	}
	config.Model.InitPart = nil
	assertRejected(t, config, "model.init", "head.weight has shape [50 9]")
	config.Model.Start = given.Encoder()
	assertRejected(t, config, "model.init", "no tensor head.weight")
	config.Model.Start = nn.Join(given, nn.New("extra", nil, 1))
	assertRejected(t, config, "model.init", "tensor extra")
}

// Initial weights and cohorts come from the seed alone.
func TestRandomStreamsAreIndependent(t *testing.T) {
	observe := func(seed uint64, change func(*fl.Config)) (nn.Weights, string) {
		config := fltest.Config(algo.FedAvg{})
		config.Seed, config.Incentives = seed, []fl.Incentive{fl.Participation{}}
		change(&config)
		sim := openSim(t, config)
		start, results := sim.Shared().Encoder(), must(sim.Run(t.Context()))
		return start, marshalResult(fl.Result{Rewards: results[len(results)-1].Rewards})
	}
	start, cohorts := observe(1, func(*fl.Config) {})
	if s, c := observe(1, func(c *fl.Config) { c.Algorithm, c.Eval = algo.GPFL{}, fl.Eval{FineTune: 1, Clients: 2} }); !isBitwiseIdentical(s, start) || c != cohorts {
		t.Error("they depend on the algorithm or on evaluation")
	}
	if s, c := observe(2, func(*fl.Config) {}); isBitwiseIdentical(s, start) || c == cohorts {
		t.Error("they do not depend on the seed")
	}
}

// wrongEvaluateTrainer has an Evaluate that is not an Evaluator's.
type wrongEvaluateTrainer struct{ trainer }

func (wrongEvaluateTrainer) Evaluate(*fl.Client, nn.Weights, data.Set) fl.Scores { return nil }

func TestBadConfigurations(t *testing.T) {
	for _, c := range []struct {
		key, says string
		change    func(*fl.Config)
	}{
		{"data", "no clients", func(c *fl.Config) { c.Data = nil }},
		{"data", "the schema has 7", func(c *fl.Config) { c.Data.Shape = []int{7} }},
		{"data", "from 0 to 1", func(c *fl.Config) { c.Data.Classes = 2 }},
		{"data", "two clients", func(c *fl.Config) { clientsOf(*c)[1].ID = "c0" }},
		{"incentives", "num_updates", func(c *fl.Config) { c.Incentives = []fl.Incentive{fl.Participation{}, fl.Participation{}} }},
		{"incentives[0]", "nil", func(c *fl.Config) { c.Incentives = []fl.Incentive{nil} }},
		{"train.trainer", "Evaluator", func(c *fl.Config) { c.Train.Trainer = wrongEvaluateTrainer{} }},
		{"train.steps", "epochs", func(c *fl.Config) { c.Train.Steps = 3 }},
		{"train.optimizer.nesterov", "momentum", func(c *fl.Config) { c.Train.Optimizer = optim.SGD{Nesterov: true} }},
		{"train.loss", "3", func(c *fl.Config) { c.Train.Loss = nn.BCE{} }},
		{"train.class_weights", "give 3", func(c *fl.Config) { c.Train.ClassWeights = &fl.ClassWeights{Each: []float64{1, 2}} }},
		{"train.clients.c7", "no client", func(c *fl.Config) { c.Train.Clients = map[string]fl.Override{"c7": {LR: 1}} }},
		{"model.classes", "3 classes", func(c *fl.Config) { c.Model.Classes = 2 }},
		{"model.frozen", "no layer", func(c *fl.Config) { c.Model.Frozen = []string{"encoder.fc"} }},
		{"model.frozen", "nothing to train", func(c *fl.Config) { c.Model.Frozen = []string{"encoder", "head"} }},
		{"model", "channels, height, width", func(c *fl.Config) { c.Model.Net = nn.CNN{} }},
		{"model", "does not fit in images", func(c *fl.Config) { c.Model.Net, c.Data = nn.CNN{}, fltest.Data(1, 9, 9) }},
		{"model", "need [3]", func(c *fl.Config) { c.Model.Net = must(nn.LinearModel{}.Build(nn.Task{Outputs: 4})) }},
		{"sampling.held_out", "leaves none", func(c *fl.Config) { c.Sampling.HeldOut = 6 }},
		{"sampling.clients", "fixed", func(c *fl.Config) { c.Sampling.Scheme = fl.Fixed{Cohorts: [][]string{{"c0"}}} }},
		{"sampling.dropped[1]", "held out", func(c *fl.Config) { c.Sampling.HeldOut, c.Sampling.Dropped = 1, [][]string{{}, {"c5"}} }},
		{"sampling.weights", "6 clients", func(c *fl.Config) { c.Sampling.Scheme = fl.Weighted{Weights: fl.PerClient{Each: []float64{1}}} }},
		{"keep_local", "no effect", func(c *fl.Config) { c.Algorithm, c.KeepLocal = algo.Local{}, true }},
	} {
		config := fltest.Config(algo.FedAvg{})
		c.change(&config)
		assertRejected(t, config, c.key, c.says)
	}
}

// oversizedAlgorithm asks for more memory than any machine has.
type oversizedAlgorithm struct{ algo.FedAvg }

func (oversizedAlgorithm) Init(s *fl.Server) fl.None {
	s.ReserveMemory(1 << 40)
	return fl.None{}
}

func TestMemoryIsReservedBeforeTraining(t *testing.T) {
	assertRejected(t, fltest.Config(oversizedAlgorithm{}), "algorithm", "TB")
	// 4 clients, each with 93 weights, a weight and an id.
	if notes := openSim(t, fltest.Config(algo.Branching{})).Warnings(); len(notes) != 1 || !strings.Contains(notes[0], "4 clients takes 1.6 kB") {
		t.Errorf("the warnings are %q", notes)
	}
}

func TestFilesAndGPUNeedAPlatform(t *testing.T) {
	for key, modify := range map[string]func(*fl.Config){
		"model.init":  func(c *fl.Config) { c.Model.Init = "weights.safetensors" },
		"clock.trace": func(c *fl.Config) { c.Clock = &fl.Clock{Config: fleet.Config{Trace: "devices.csv"}} },
		"device":      func(c *fl.Config) { c.Device = fl.CUDA{} },
	} {
		config := newBiasConfig([]float64{1})
		modify(&config)
		_, err := fl.New(config)
		if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != key || !strings.Contains(e.Msg, "Config.Platform") {
			t.Errorf("the error is %v, expected one at %s that names Config.Platform", err, key)
		}
	}
}
