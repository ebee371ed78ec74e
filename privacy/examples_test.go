package privacy_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/starling/starling"
	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/privacy"
	"github.com/starling/starling/robust"
)

func newExampleStage(clip, multiplier float64) privacy.Config {
	return privacy.Config{Unit: "example", Clip: clip, NoiseMultiplier: &multiplier, Delta: 1e-5, Reproducible: true}
}

// newSitesConfig returns a configuration whose clients have 13, 3, 22, 9, 16 and 8 examples.
func newSitesConfig(algorithm fl.Method, stages ...fl.Stage) fl.Config {
	config := fltest.Config(algorithm)
	config.Train.BatchSize, config.Stages = 2, stages
	return config
}

// newSingleClientConfig returns one step of a linear model, at the learning rate 1, on all the given examples.
func newSingleClientConfig(x [][]float32, y []int) fl.Config {
	schema := data.Schema{Shape: []int{len(x[0])}, Targets: 1, Classes: 3}
	return fl.Config{
		Seed: 1, Rounds: 1, Algorithm: algo.FedAvg{}, Model: fl.Model{Net: nn.LinearModel{}}, Train: fl.Train{Optimizer: optim.SGD{LR: 1}},
		Data: &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "site", Train: must(data.FromSlices(schema, x, y))}}},
	}
}

func computeUpdate(t *testing.T, config fl.Config, stages ...fl.Stage) nn.Weights {
	t.Helper()
	sim := fixture.Open(t, config, stages...)
	initial := sim.Shared()
	must(sim.Run(t.Context()))
	return sim.Shared().Sub(initial)
}

// The expected values are from tools/fixtures/dpsgd.py.
func TestEpsilonMatchesOpacus(t *testing.T) {
	var cases []struct {
		Rate, Multiplier, Delta, Epsilon float64
		Steps                            int
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/opacus.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	for _, c := range cases {
		if actual := privacy.Epsilon(c.Rate, c.Multiplier, c.Steps, c.Delta); !(math.Abs(actual/c.Epsilon-1) <= 0.01) {
			t.Errorf("%+v: got %v", c, actual)
		}
	}
}

// Zero inputs leave only noise in the weights' gradient. At the rate 2/40, an eighth of the batches are empty.
func TestEveryStepAddsNoise(t *testing.T) {
	const clip, multiplier, batchSize, stepCount = 0.5, 3, 2, 20
	for _, c := range []struct {
		algorithm     fl.Method
		gradientCount float64
	}{{algo.FedAvg{}, 1}, {algo.APFL{}, 2}} {
		config := newSingleClientConfig(slices.Repeat([][]float32{make([]float32, 10_000)}, 40), make([]int, 40))
		config.Algorithm, config.Train.BatchSize = c.algorithm, batchSize
		update := computeUpdate(t, config, newExampleStage(clip, multiplier))
		mean, stdDev := stat.MeanStdDev(irtest.ToFloat64(update.Tensor("head.weight").Data), nil)
		if expected := clip * multiplier * math.Sqrt(c.gradientCount*stepCount) / batchSize; math.Abs(stdDev/expected-1) > 0.012 || math.Abs(mean) > 0.02*expected {
			t.Errorf("%T: the noise is %v ± %v, expected 0 ± %v", c.algorithm, mean, stdDev, expected)
		}
	}
}

// Equal examples have equal clipped gradients, so the update's norm counts those in all batches.
func TestStepsDivideByConfiguredBatchSize(t *testing.T) {
	const clip = 1e-3
	config := newSingleClientConfig(slices.Repeat([][]float32{{1, 2}}, 7), make([]int, 7))
	config.Train.BatchSize, config.Train.Epochs = 2, 10
	sim := fixture.Open(t, config, newExampleStage(clip, 0))
	initial := sim.Shared()
	must(sim.Run(t.Context()))
	count := float64(sim.Totals().Examples)
	if actual := sim.Shared().Sub(initial).Norm() / clip * 2; math.Abs(actual-count) > 0.1 || count == 70 || math.Abs(count-80) > 25 {
		t.Errorf("the update is that of %v examples, and 40 batches of about 2 had %v", actual, count)
	}
}

func TestExampleSensitivity(t *testing.T) {
	const clip, exampleCount = 0.05, 12
	for seed, model := range []string{
		"{name: mlp, hidden: [5]}",
		"{layers: [{linear: 5}, batch-norm, relu, linear]}",
		"{layers: [{linear: 8}, layer-norm, linear]}",
	} {
		r := rand.New(rand.NewPCG(uint64(seed), 0))
		x, y := make([][]float32, exampleCount), make([]int, exampleCount)
		for i := range x {
			x[i], y[i] = []float32{r.Float32(), r.Float32(), r.Float32()}, r.IntN(3)
		}
		x[0][0] = 20 // an outlier, which would shift any statistic of the batch
		computeSum := func(first int) nn.Weights {
			config := newSingleClientConfig(x[first:], y[first:])
			config.Model = must(starling.Parse("", []byte("{data: {name: synthetic}, model: "+model+"}"))).Model
			config.Train.ClassWeights = &fl.ClassWeights{Each: []float64{1, 2, 5}}
			return computeUpdate(t, config, newExampleStage(clip, 0)).Scale(float64(exampleCount - first))
		}
		if distance := computeSum(0).Sub(computeSum(1)).Norm(); math.Abs(distance/clip-1) > 1e-3 {
			t.Errorf("%s: removing an example moves the sum by %v times the clip, expected 1", model, distance/clip)
		}
	}
}

// taskCounter counts the tasks of each client whose update the server receives.
type taskCounter map[string]int

func (counts taskCounter) Prepare(*fl.Setup) (fl.Hooks, error) {
	return fl.Hooks{Name: "counter", Admit: func(u *fl.Upload) { counts[u.Client.Name()]++ }}, nil
}

func TestEachClientPaysForItsOwnSteps(t *testing.T) {
	taskCounts := taskCounter{}
	config := newSitesConfig(algo.Ditto{})
	config.Workers, config.Eval.Every, config.Aggregator = 1, 0, robust.Median{}
	config.Sampling = must(starling.Parse("", []byte("{data: {name: synthetic}, sampling: {clients: 5, dropout: 0.2}}"))).Sampling
	sim := fixture.Open(t, config, newExampleStage(1, 2), taskCounts)
	clear(taskCounts) // of the dry run
	_, result := fixture.RunToCompletion(t, sim)
	largest := 0.0
	for client := range result.Clients {
		const epochCount = 2 + 1 // of the global and the personalized model
		n := client.Sizes[data.Train]
		expected := privacy.Epsilon(2/float64(n), 2, taskCounts[client.ID]*epochCount*((n+1)/2), 1e-5)
		if largest = max(largest, expected); *client.Epsilon != expected {
			t.Errorf("client %s has epsilon %v after %d tasks, expected %v", client.ID, *client.Epsilon, taskCounts[client.ID], expected)
		}
	}
	if g := result.Privacy; *g.Epsilon != largest || g.Unit != "example" {
		t.Errorf("the run has epsilon %v for each %s, expected %v", *g.Epsilon, g.Unit, largest)
	}
}

func TestTargetEpsilonIsSpentExactly(t *testing.T) {
	for _, algorithm := range []fl.Method{algo.FedAvg{}, algo.FedRep{}, algo.PerFedAvg{Variant: "hessian-free"}} {
		config := newSitesConfig(algorithm)
		config.Eval.Every, config.Sampling.Clients = 0, 2
		sim := fixture.Open(t, config, privacy.Config{Unit: "example", Epsilon: 3})
		if _, result := fixture.RunToCompletion(t, sim); *result.Privacy.Epsilon > 3 || *result.Privacy.Epsilon < 2.98 {
			t.Errorf("%T spends epsilon %v, expected 3", algorithm, *result.Privacy.Epsilon)
		}
		if sim.CheckRounds(config.Rounds+1) == nil {
			t.Error("the run can continue past its budget")
		}
	}
}

// scriptedLocal is FedAvg with another local training.
type scriptedLocal struct {
	fl.Averaging
	Train func(c *fl.Client, w nn.Weights) `yaml:"-"`
}

func (a scriptedLocal) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	a.Train(c, w)
	return a.Update(c, w, global)
}

func TestUnplannedStepsCannotExceedTarget(t *testing.T) {
	config := newSitesConfig(scriptedLocal{Train: func(c *fl.Client, w nn.Weights) { c.WithEpochs(c.Round()).Fit(w) }})
	_, err := fixture.Open(t, config, privacy.Config{Unit: "example", Epsilon: 3}).Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "would spend epsilon") {
		t.Errorf("the error is %v", err)
	}
}

func TestUnnoisedStatisticsAreRejected(t *testing.T) {
	for i, train := range []func(c *fl.Client, w nn.Weights){
		func(c *fl.Client, _ nn.Weights) { c.LabelCounts() },
		func(c *fl.Client, _ nn.Weights) { c.Batches() },
		func(c *fl.Client, w nn.Weights) { c.Loss(w, c.Data(data.Validation)) },
		func(c *fl.Client, w nn.Weights) { w.Scale(c.Fit(w).Loss) },
		func(c *fl.Client, _ nn.Weights) { c.Loop(func(s *fl.Step) { s.Store(make([]float32, 1), s.X.Mean()) }) },
		func(c *fl.Client, _ nn.Weights) { c.Loop(func(s *fl.Step) { s.Watch(s.Y, func([]float32) {}) }) },
		func(c *fl.Client, w nn.Weights) {
			c.Loop(func(s *fl.Step) { s.Descend(w, s.Gradient(s.Read(w)).Times(s.X.Graph().BatchSize())) })
		},
	} {
		if _, err := fl.New(newSitesConfig(scriptedLocal{Train: train}, newExampleStage(1, 1))); err == nil || !strings.Contains(err.Error(), "example-level privacy") {
			t.Errorf("case %d: the error is %v", i, err)
		}
	}
}

func TestAlgorithmsUnderDPSGD(t *testing.T) {
	for _, name := range []string{"fedavg", "fedprox", "scaffold", "feddyn", "fednova", "ditto", "fedper", "fedrep", "fedbabu", "lg-fedavg", "apfl", "pfedme", "per-fedavg", "moon", "fedntd", "local"} {
		algorithm, _ := fl.Algorithms.Lookup(name)
		config := newSitesConfig(algorithm)
		config.Rounds, config.Train.BatchSize, config.Eval.Every, config.Workers = 2, 0, 0, 1
		plain := fixture.Open(t, config)
		private := fixture.Open(t, config, newExampleStage(1e6, 0))
		must(plain.Run(t.Context()))
		must(private.Run(t.Context()))
		if distance := plain.Shared().Distance(private.Shared()); !(distance < 1e-5) {
			t.Errorf("%s: without clipping and noise, the global model differs from the plain one by %v", name, distance)
		}
	}
	for _, name := range []string{"fedproto", "feddistill", "fedlc", "fedrod", "fedfomo", "fedala", "ifca", "afl", "qfedavg", "gpfl", "fedcp", "feddbe", "cfl"} {
		algorithm, isRegistered := fl.Algorithms.Lookup(name)
		if _, err := fl.New(newSitesConfig(algorithm, newExampleStage(1, 1))); !isRegistered || !strings.Contains(fmt.Sprint(err), "example-level privacy") {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}

func TestDPSGDIsReproducible(t *testing.T) {
	config := newSitesConfig(algo.Ditto{}, newExampleStage(1, 4), fl.SecureAggregation{})
	config.Rounds = 2
	config.Model = must(starling.Parse("", []byte("{data: {name: synthetic}, model: {layers: [{linear: 5}, {dropout: 0.5}, linear]}}"))).Model
	if err := fltest.Check(t.Context(), config); err != nil {
		t.Error(err)
	}
}

func TestBatchesAreSecret(t *testing.T) {
	config, stage := newSitesConfig(algo.FedAvg{}), newExampleStage(1, 0)
	stage.Reproducible = false
	if computeUpdate(t, config, stage).Distance(computeUpdate(t, config, stage)) == 0 {
		t.Error("two runs with one seed have the same batches")
	}
}
