package fl_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

func TestEvaluationKnownValues(t *testing.T) {
	config := newBiasConfig([]float64{1, 3}, []float64{6}, []float64{5})
	clientsOf(config)[0].Validation = targets(zeroInputSchema, 2)
	clientsOf(config)[1].Test = nil
	config.Data.Central = targets(zeroInputSchema, slices.Concat(slices.Repeat([]float64{1}, 1000), []float64{10})...)
	config.Rounds, config.Sampling.HeldOut, config.Eval = 0, 1, fl.Eval{Train: true, Gradients: true, FineTune: 1}
	_, r := runToCompletion(t, config)

	// The bias is 0, so a loss is the mean of y², and a gradient −2·mean y. Fine-tuning gives the biases 1, 3 and 2.5.
	for name, c := range map[string][2]float64{
		"shared":          {r.Shared["loss"], 5},
		"personal":        {r.Personal["loss"], 2},
		"validation":      {r.Validation.Shared["loss"], 4},
		"training":        {r.TrainSplit.Shared["loss"], 46.0 / 3},
		"central":         {r.Central["loss"], 1100.0 / 1001},
		"unseen":          {r.Unseen.Shared["loss"], 25},
		"unseen, tuned":   {r.Unseen.Personal["loss"], 6.25},
		"gradient's norm": {r.Gradients["norm"], 20.0 / 3},
		"dissimilarity":   {r.Gradients["dissimilarity"], (64.0/9 + 256.0/9) / 2},
	} {
		assertClose(t, name, c[0], c[1])
	}
	if text := marshalResult(r); strings.Contains(text, "accuracy") || strings.Contains(text, `"train"`) {
		t.Errorf("metrics that are undefined are given: %s", text)
	}
	clients := slices.Collect(r.Clients)
	if b := clients[1]; b.Sizes != [3]int{1, 0, 0} || b.Scores[data.Test].Shared != nil || b.Unseen || !clients[2].Unseen {
		t.Errorf("the clients are %+v", clients)
	}
}

// rowCountMetric counts the predictions that it is given at once.
type rowCountMetric struct{}

func (rowCountMetric) Measure(p metric.Predictions) map[string]float64 {
	return map[string]float64{"rows": float64(p.Len())}
}

// sizeReportingTrainer is a trainer with a metric of its own.
type sizeReportingTrainer struct{}

func (sizeReportingTrainer) Fit(c *fl.Client, w nn.Weights) fl.Stats { return c.Fit(w) }

func (sizeReportingTrainer) Evaluate(_ *fl.Client, _ nn.Weights, on data.Set) map[string]float64 {
	return map[string]float64{"size": float64(on.Len())}
}

func TestMetricsSeeWholeSplits(t *testing.T) {
	config := newBiasConfig(make([]float64, 300), make([]float64, 100))
	config.Data.Central = targets(zeroInputSchema, make([]float64, 1200)...)
	config.Eval.Metrics, config.Train.Trainer = []metric.Metric{rowCountMetric{}}, sizeReportingTrainer{}
	_, r := runToCompletion(t, config)
	first := slices.Collect(r.Clients)[0].Scores[data.Test].Shared
	if r.Shared["rows"] != 400 || first["rows"] != 300 || r.Central["rows"] != 1200 || r.Shared["size"] != 250 || r.Central["size"] != 1200 {
		t.Errorf("actual %v, %v for the first client and %v for the central set", r.Shared, first, r.Central)
	}
}

func TestAllClientsAreEvaluatedByDefault(t *testing.T) {
	config := fltest.Config(algo.FedAvg{})
	ids := func(r fl.Result) (ids []string) {
		for c := range r.Clients {
			ids = append(ids, c.ID)
		}
		return ids
	}
	if _, r := runToCompletion(t, config); len(ids(r)) != 6 || r.Sample != 0 {
		t.Errorf("it evaluated %v, as a sample of %d", ids(r), r.Sample)
	}
	config.Eval.Clients = 2
	sim := openSim(t, config)
	first, second := must(sim.Next(t.Context())), must(sim.Next(t.Context()))
	if first.Sample != 2 || len(ids(first)) != 2 || !slices.Equal(ids(first), ids(second)) {
		t.Errorf("it evaluated %v and then %v, as a sample of %d", ids(first), ids(second), first.Sample)
	}
}

func TestBestRoundAndEarlyStop(t *testing.T) {
	// The bias goes 4, 6, 7, 7.5, ...: ever better on the test split, but best at 6 on validation.
	for metricName, method := range map[string]fl.Method{"shared.loss": algo.FedAvg{}, "personal.loss": algo.Local{}} {
		config := newBiasConfig([]float64{8})
		clientsOf(config)[0].Validation = targets(zeroInputSchema, 6)
		config.Algorithm, config.Rounds = method, 50
		config.Eval = fl.Eval{Every: 1, Best: "loss", Patience: 2, Target: &fl.Target{Figure: &fl.MetricTarget{Metric: metricName, Value: 1}}}
		sim, r := runToCompletion(t, config)
		if r.Round != 4 || r.Best != (fl.Best{Round: 2}) || r.Reached != 3 {
			t.Errorf("%T: %s", method, marshalResult(r))
		}
		assertClose(t, "the headline loss", r.Main()["loss"], 0.25)
		best := sim.BestGlobal()
		if best.Empty() {
			best = must(sim.BestPersonalized(t.Context(), "a"))
		}
		assertClose(t, "the best bias", bias(best), 6)
		if err := fltest.Check(t.Context(), config); err != nil {
			t.Error(err)
		}
	}
}

func TestGoalsAreCheckedFirst(t *testing.T) {
	config := newBiasConfig([]float64{8})
	config.Eval = fl.Eval{Every: 1, Best: "loss"}
	assertRejected(t, config, "eval.best", "validation")

	config = fltest.Config(algo.FedAvg{})
	config.Eval = fl.Eval{Every: 1, Best: "right"}
	assertRejected(t, config, "eval.best", "accuracy_worst10")
	config.Eval = fl.Eval{Every: 1, Best: "balanced-accuracy", Metrics: []metric.Metric{metric.BalancedAccuracy{}}}
	assertRejected(t, config, "eval.best", "balanced_accuracy")
	config.Eval = fl.Eval{Every: 1, Best: "rows", Metrics: []metric.Metric{rowCountMetric{}}}
	assertRejected(t, config, "eval.goal", "max or min")
	config.Eval = fl.Eval{Every: 1, Target: &fl.Target{Figure: &fl.MetricTarget{Metric: "f1", Value: 1}}, Metrics: []metric.Metric{metric.F1{}}}
	assertRejected(t, config, "eval.target.metric", "shared.f1")
	config.Eval = fl.Eval{Every: 1, Target: &fl.Target{Accuracy: 90}}
	assertRejected(t, config, "eval.target", "at most 1")
	config.Eval = fl.Eval{Every: 1, Target: &fl.Target{Figure: &fl.MetricTarget{Metric: "central.accuracy", Value: 1}}}
	assertRejected(t, config, "eval.target.metric", "shared.accuracy")
}

func TestFineTuningIgnoresTheSchedule(t *testing.T) {
	config := newBiasConfig([]float64{8})
	config.Rounds, config.Train.Schedule, config.Eval.FineTune = 2, optim.Exponential{Gamma: 0.5}, 1
	sim, _ := runToCompletion(t, config)
	assertClose(t, "the tuned bias", bias(must(sim.Personal(t.Context(), "a"))), 5+(8-5)/2.0) // after 4, then 5
}
