package fl_test

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/robust"
)

// A zeroSet has so many examples, and takes no memory.
type zeroSet int

func (s zeroSet) Len() int { return int(s) }

func (zeroSet) Read(_ []int, x, y []float32) {
	clear(x)
	clear(y)
}

// buildMegabyteRun returns a run whose model has about 250,000 weights, which take 1 MB.
func buildMegabyteRun(clientCount, rowCount int) fl.Config {
	var clients data.Clients
	for i := range clientCount {
		clients = append(clients, data.Client{ID: strconv.Itoa(i), Train: zeroSet(rowCount), Test: zeroSet(rowCount)})
	}
	return fl.Config{
		Rounds:    1,
		Workers:   1,
		Data:      &data.Dataset{Schema: data.Schema{Shape: []int{1, 16, 16}, Targets: 1, Classes: 1000}, Clients: clients},
		Model:     fl.Model{Net: nn.LinearModel{}},
		Algorithm: algo.FedAvg{},
		Train:     fl.Train{BatchSize: 10},
	}
}

func TestRunsThatCannotFitAreRejected(t *testing.T) {
	t.Cleanup(memlimit.Override(30e6))
	for name, c := range map[string]struct {
		clientCount, rowCount int
		change                func(*fl.Config)
		key, message          string
	}{
		"one tensor":      {2, 2, func(c *fl.Config) { c.Model.Net = nn.MLP{Hidden: []int{10, 1e6}} }, "model", "40 MB"},
		"copies of model": {2, 2, func(c *fl.Config) { c.Model.Net = nn.MLP{Hidden: []int{2000}} }, "model", "2,515,000 weights"},
		"whole sets":      {1, 30_000, func(c *fl.Config) { c.Model.Net, c.Train.BatchSize = nn.ResNet18{Width: 2}, 0 }, "train.batch_size", "30,000 examples"},
		"workers":         {50, 2, func(c *fl.Config) { c.Workers = 50 }, "model", "--workers"},
		"aggregator":      {50, 2, func(c *fl.Config) { c.Aggregator = robust.Median{} }, "sampling", "replies of 50 clients"},
		"state":           {50, 2, func(c *fl.Config) { c.Algorithm = algo.Local{} }, "state_memory", "disk"},
		"predictions":     {2, 10_000, func(c *fl.Config) { c.Eval.Metrics = []metric.Metric{metric.AUROC{}} }, "eval.metrics", "auroc"},
		"sheets":          {100_000, 2, func(*fl.Config) {}, "eval.clients", "100,000 clients"},
		"optimizers": {2, 2, func(c *fl.Config) {
			c.Model.Net, c.Train.Optimizer, c.ServerOptimizer = nn.MLP{Hidden: []int{700}}, optim.Adam{}, optim.FedAdam{}
		}, "model", "optimizers"},
	} {
		t.Run(name, func(t *testing.T) {
			config := buildMegabyteRun(c.clientCount, c.rowCount)
			c.change(&config)
			assertRejected(t, config, c.key, c.message)
		})
	}
}

func TestTheAdvisedSettingsFit(t *testing.T) {
	t.Cleanup(memlimit.Override(30e6))
	for name, change := range map[string]func(*fl.Config){
		"whole sets in chunks": func(c *fl.Config) { c.Train.BatchSize = 0 },
		"small batches":        func(c *fl.Config) { c.Model.Net = nn.ResNet18{Width: 2} },
		"no optimizer state":   func(c *fl.Config) { c.Model.Net, c.Sampling.Clients = nn.MLP{Hidden: []int{700}}, 2 },
		"a smaller cohort":     func(c *fl.Config) { c.Aggregator, c.Sampling.Clients = robust.Median{}, 10 },
		"state on disk":        func(c *fl.Config) { c.Algorithm, c.StateMemory = algo.Local{}, 5 },
		"a summable metric":    func(c *fl.Config) { c.Eval.Metrics = []metric.Metric{metric.ClassAccuracy{}} },
	} {
		t.Run(name, func(t *testing.T) {
			config := buildMegabyteRun(50, 30_000)
			change(&config)
			openSim(t, config)
		})
	}
}

func TestTheDefaultWorkersAreReducedToFit(t *testing.T) {
	config := buildMegabyteRun(50, 2)
	unlimited, _ := runToCompletion(t, config)

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(32))
	t.Cleanup(memlimit.Override(30e6))
	config.Workers = 0
	limited, _ := runToCompletion(t, config)
	if !slices.ContainsFunc(limited.Warnings(), func(note string) bool { return strings.Contains(note, "of the 32 workers") }) {
		t.Errorf("the warnings are %q", limited.Warnings())
	}
	if !isBitwiseIdentical(limited.Shared(), unlimited.Shared()) {
		t.Error("the model differs from that of one worker")
	}
}

func TestAnAllocationAfterTheStartFailsWithAnError(t *testing.T) {
	sim := openSim(t, buildMegabyteRun(1, 2))
	t.Cleanup(memlimit.Override(30e6))
	if _, err := sim.Predict(t.Context(), sim.Shared(), zeroSet(10_000)); err == nil || !strings.Contains(err.Error(), "needs 40 MB") {
		t.Errorf("actual %v, expected an error about 40 MB", err)
	}
}

func TestAPredictorReducesItsBatchToFit(t *testing.T) {
	config := buildMegabyteRun(1, 2)
	predictor := must(fl.NewPredictor(config, config.Data.Schema, openSim(t, config).Shared()))
	t.Cleanup(memlimit.Override(100e3)) // an example has 1 kB of inputs, which the step copies
	rowCount := 0
	for p := range predictor.Predict(t.Context(), zeroSet(100)) {
		if rowCount += p.Len(); p.Len() > 50 {
			t.Errorf("a batch has %d examples", p.Len())
		}
	}
	if rowCount != 100 {
		t.Errorf("%d examples were predicted, expected 100", rowCount)
	}
}
