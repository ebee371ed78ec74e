package algo_test

import (
	"errors"
	"math"
	"reflect"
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
	"github.com/starling/starling/option"
)

// The numbers of each algorithm are checked against the reference by the golden cases, in the root package.

// stochasticNetwork has batch norm and dropout.
var stochasticNetwork = nn.Task{Outputs: 3}.WithHead(func(p nn.Params, x graph.Value) graph.Value {
	x = nn.BatchNorm(p.In("norm"), nn.Linear(p.In("fc1"), x, 8)).ReLU()
	return nn.Linear(p.In("fc2"), nn.Dropout(p, x, 0.2), 7).Tanh()
})

func forEachAlgorithm(t *testing.T, test func(t *testing.T, config fl.Config, info fl.Info)) {
	for _, name := range fl.Algorithms.Names() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			method, _ := fl.Algorithms.Lookup(name)
			info, err := fl.Describe(method)
			if err != nil {
				t.Fatal(err)
			}
			config := fltest.Config(method)
			if info.Needs&(fl.NeedsNoStatistics|fl.NeedsAdapters) == 0 {
				config.Model.Net = stochasticNetwork
				config.Train.Optimizer = optim.SGD{LR: 0.02, Momentum: 0.5}
			}
			test(t, config, info)
		})
	}
}

func runToCompletion(t *testing.T, config fl.Config) (*fl.Sim, fl.Result) {
	t.Helper()
	sim, err := fl.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { sim.Close() })
	results, err := sim.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return sim, results[len(results)-1]
}

func TestConformance(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, config fl.Config, info fl.Info) {
		if info.Summary == "" {
			t.Error("it has no summary")
		}
		if err := fltest.Check(t.Context(), config); err != nil {
			t.Error(err)
		}
	})
}

// The data of a held-out client affects no other result.
func TestHeldOutClientsInfluenceNothing(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, config fl.Config, _ fl.Info) {
		config.Sampling.HeldOut = 2
		_, with := runToCompletion(t, config)
		if with.Unseen.Main() == nil {
			t.Error("the held-out clients were not evaluated")
		}

		clients := slices.Clone(config.Data.Clients.(data.Clients))
		clients[4].Train = nil
		config.Data, config.Sampling.HeldOut = &data.Dataset{Schema: config.Data.Schema, Clients: clients[:5]}, 1
		if _, without := runToCompletion(t, config); with.Main()["loss"] != without.Main()["loss"] {
			t.Errorf("the loss is %v with them, and %v without", with.Main()["loss"], without.Main()["loss"])
		}
	})
}

// The personalized metrics are those of the models that Personal returns, also for a client that never trained.
func TestPersonalizedMetricsMatchExportedModels(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, config fl.Config, info fl.Info) {
		if !info.Personal {
			config.Eval.FineTune = 1
		}
		if config.Sampling.Clients > 0 {
			config.Sampling = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c0", "c2"}, {"c2", "c3"}}}}
		}
		sim, result := runToCompletion(t, config)
		for client := range result.Clients {
			w, err := sim.Personal(t.Context(), client.ID)
			if err != nil {
				t.Fatal(err)
			}
			id, _ := sim.Clients().Find(client.ID)
			p, err := sim.Predict(t.Context(), w, config.Data.Clients.Client(int(id)).Test)
			if err != nil {
				t.Fatal(err)
			}
			loss := 0.0
			for i, y := range p.Labels {
				row, sum := p.Outputs[3*i:][:3], 0.0
				for _, z := range row {
					sum += math.Exp(float64(z - slices.Max(row)))
				}
				loss += (math.Log(sum) + float64(slices.Max(row)-row[int(y)])) / float64(p.Len())
			}
			if actual := client.Scores[data.Test].Personal["loss"]; math.Abs(actual-loss) > 1e-5*(1+loss) {
				t.Errorf("%s reports the loss %v, but its model has the loss %v", client.ID, actual, loss)
			}
		}
	})
}

func TestFrozenLayersAreUnchanged(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, config fl.Config, info fl.Info) {
		config.Model = fl.Model{Net: nn.MLP{Hidden: []int{5, 4}}, Frozen: []string{"encoder.fc1"}}
		if _, isBN := config.Algorithm.(algo.FedBN); isBN {
			config.Model.Net = stochasticNetwork
		} else if info.Needs&fl.NeedsAdapters != 0 {
			config.Model.Net = fltest.NewLoRANetwork()
		}
		config.Train.Optimizer = optim.SGD{LR: 0.02, WeightDecay: 0.1}
		sim, _ := runToCompletion(t, config)
		trained := sim.Shared()
		if info.Personal {
			trained, _ = sim.Personal(t.Context(), "c2")
		}
		config.Algorithm, config.Rounds = algo.FedAvg{}, 0
		start, _ := runToCompletion(t, config)
		if actual, expected := trained.Tensor("encoder.fc1.weight").Data, start.Shared().Tensor("encoder.fc1.weight").Data; !slices.Equal(actual, expected) {
			t.Errorf("the frozen layer moved from %v to %v", expected, actual)
		}
		if trained.Distance(start.Shared()) == 0 {
			t.Error("nothing moved")
		}
	})
}

func TestIdentities(t *testing.T) {
	uniform := algo.FedAvg{Averaging: fl.Averaging{Weighting: "uniform"}}
	for name, c := range map[string]struct {
		a, b      fl.Method
		tolerance float64
	}{
		"fedprox without a proximal term": {algo.FedProx{Mu: new(0.0)}, algo.FedAvg{}, 0},
		"qfedavg at q = 0":                {algo.QFedAvg{QFair: algo.QFair{Q: new(0.0)}}, uniform, 1e-6},
		"moon without contrast":           {algo.MOON{Mu: new(0.0)}, algo.FedAvg{}, 1e-6},
		"fedntd without distillation":     {algo.FedNTD{Beta: new(0.0)}, uniform, 1e-6},
		"fedlc without margins":           {algo.FedLC{Tau: new(0.0)}, algo.FedAvg{}, 1e-6},
		"apfl's global model":             {algo.APFL{Alpha: new(0.3)}, algo.FedAvg{}, 1e-6},
		"ditto's global model":            {algo.Ditto{Lambda: new(1.0)}, algo.FedAvg{}, 0},
		"branching without suspects":      {algo.Branching{Detector: algo.ListedDetector{Suspects: []string{}}}, algo.FedAvg{}, 1e-6},
	} {
		a, _ := runToCompletion(t, fltest.Config(c.a))
		b, _ := runToCompletion(t, fltest.Config(c.b))
		if distance := a.Shared().Distance(b.Shared()); distance > c.tolerance {
			t.Errorf("%s is %g from %T", name, distance, c.b)
		}
	}
}

// With full batches and one step, the weighted mean of the clients' steps is the step on the pooled data.
func TestCentralizedIsFedSGD(t *testing.T) {
	pooled, federated := fltest.Config(algo.Centralized{}), fltest.Config(algo.FedAvg{})
	pooled.Train.BatchSize, pooled.Train.Epochs = 0, 1
	federated.Train, federated.Sampling = pooled.Train, fl.Sampling{}
	a, result := runToCompletion(t, pooled)
	b, _ := runToCompletion(t, federated)
	if distance := a.Shared().Distance(b.Shared()); distance > 1e-6 {
		t.Errorf("the models are %g apart", distance)
	}
	if a.Totals().Examples != b.Totals().Examples || result.Traffic != (fl.Traffic{}) {
		t.Errorf("it consumed %d examples, not %d, or sent %+v", a.Totals().Examples, b.Totals().Examples, result.Traffic)
	}
}

// twoEpochTrainer ignores the epochs of the train section.
type twoEpochTrainer struct{}

func (twoEpochTrainer) Fit(c *fl.Client, w nn.Weights) fl.Stats { return c.WithEpochs(2).Fit(w) }

func TestFormulasUseActualStepCount(t *testing.T) {
	for _, method := range []fl.Method{algo.Scaffold{}, algo.FedNova{}} {
		config := fltest.Config(method)
		expected, _ := runToCompletion(t, config)
		config.Train.Epochs, config.Train.Trainer = 1, twoEpochTrainer{}
		actual, _ := runToCompletion(t, config)
		if distance := actual.Shared().Distance(expected.Shared()); distance > 1e-5 {
			t.Errorf("%T: the models are %g apart", method, distance)
		}
	}
}

func TestInvalidCombinationsAreRejected(t *testing.T) {
	for _, c := range []struct {
		method         fl.Method
		change         func(*fl.Config)
		key, substring string
	}{
		{algo.QFedAvg{}, func(c *fl.Config) { c.Aggregator = fl.WeightedMean{} }, "aggregator", "own server rule"},
		{algo.FedDyn{}, func(c *fl.Config) { c.ServerOptimizer = optim.FedAdam{} }, "server_optimizer", "own server rule"},
		{algo.FedPer{}, func(c *fl.Config) { c.Model.Net = nn.LinearModel{} }, "model", "encoder"},
		{algo.GPFL{}, func(c *fl.Config) { c.Train.Loss = nn.MSE{} }, "train.loss", "cross-entropy"},
		{algo.AFL{}, func(c *fl.Config) { c.Sampling.Clients = 2 }, "sampling", "all 6 clients"},
		{algo.QFedSGD{}, func(c *fl.Config) { c.Model.Net = stochasticNetwork }, "model", "batch-norm"},
		{algo.FedBN{}, func(*fl.Config) {}, "model", "no batch norm"},
		{algo.FedNova{}, func(c *fl.Config) { c.Train.Optimizer = optim.Adam{} }, "train.optimizer", "needs sgd"},
		{algo.APFL{}, func(c *fl.Config) { c.Train.Trainer = twoEpochTrainer{} }, "train.trainer", "own training step"},
		{algo.Local{}, func(c *fl.Config) { c.Incentives = []fl.Incentive{fl.Similarity{}} }, "incentives", "does not send"},
		{algo.Centralized{}, func(c *fl.Config) { c.Sampling.Clients = 2 }, "sampling", "all the data"},
		{algo.Branching{Detector: algo.ListedDetector{Suspects: []string{"c9"}}}, func(*fl.Config) {}, "algorithm.suspects", "c9"},
		{algo.FedAvg{Averaging: fl.Averaging{ServerLR: 2}}, func(c *fl.Config) { c.ServerOptimizer = optim.FedAdam{} }, "algorithm.server_lr", "too"},
	} {
		config := fltest.Config(c.method)
		c.change(&config)
		_, err := fl.New(config)
		if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != c.key || !strings.Contains(e.Msg, c.substring) {
			t.Errorf("%T: got %v, expected an error at %s containing %q", c.method, err, c.key, c.substring)
		}
	}
}

func TestZeroValueHasRegisteredDefaults(t *testing.T) {
	for _, name := range fl.Algorithms.Names() {
		expected, _ := fl.Algorithms.Lookup(name)
		configs := []fl.Config{{Algorithm: expected}, {Algorithm: reflect.Zero(reflect.TypeOf(expected)).Interface()}}
		if err := option.Complete(&configs); err != nil || !reflect.DeepEqual(configs[0], configs[1]) {
			t.Errorf("%s: got %+v and %v, expected %+v", name, configs[1].Algorithm, err, expected)
		}
	}
}

// Under the same masks, the finite difference hardly depends on its step.
func TestHessianFreeReusesDropoutMasks(t *testing.T) {
	var models []nn.Weights
	for _, delta := range []float64{0.001, 0.002} {
		config := fltest.Config(algo.PerFedAvg{Variant: "hessian-free", Delta: delta})
		config.Model.Net = nn.Task{Outputs: 3}.WithHead(func(p nn.Params, x graph.Value) graph.Value { return nn.Dropout(p, x, 0.5) })
		sim, _ := runToCompletion(t, config)
		models = append(models, sim.Shared())
	}
	if distance := models[0].Distance(models[1]); distance > 1e-4 {
		t.Errorf("the models are %g apart", distance)
	}
}

func TestSetSharedRejectsWeightsItWouldDiscard(t *testing.T) {
	for expected, method := range map[string]fl.Method{"other state": algo.AFL{}, "stays on the clients": algo.FedPer{}} {
		sim, _ := runToCompletion(t, fltest.Config(method))
		if err := sim.SetShared(sim.Shared().Scale(2)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%T: got %v", method, err)
		}
	}
}
