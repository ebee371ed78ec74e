package fl_test

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
)

// buildConstantClassifier returns a run that always predicts class 1, on one example of class 0 and three of class 1.
func buildConstantClassifier(loss nn.Loss, labels ...string) fl.Config {
	schema := data.Schema{Shape: []int{1}, Targets: 1, Classes: 2, Labels: labels}
	biases := []float32{0, 1}
	if loss.Target() == nn.Binary {
		biases = []float32{1}
	}
	set := targets(schema, 0, 1, 1, 1)
	config := newBiasConfig()
	config.Data = &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "a", Train: set, Test: set}}}
	config.Model.Start = nn.Join(zeroHead(len(biases)), nn.New("head.bias", biases, len(biases)))
	config.Rounds, config.Train.Loss = 0, loss
	return config
}

func TestMetricsDescribeThePositiveClass(t *testing.T) {
	for _, loss := range []nn.Loss{nn.CrossEntropy{}, nn.BCE{}} {
		for _, c := range []struct {
			labels            []string
			positiveLabel     string
			recall, f1, auprc float64
		}{
			{[]string{"no", "yes"}, "", 1, 6.0 / 7, 0.75},
			{[]string{"Yes", "no"}, "", 0, 0, 0.25},
			{[]string{"1", "-1"}, "", 0, 0, 0.25},
			{[]string{"fraud", "legit"}, "fraud", 0, 0, 0.25},
			{[]string{"fraud", "legit"}, "legit", 1, 6.0 / 7, 0.75},
		} {
			config := buildConstantClassifier(loss, c.labels...)
			config.Data.PositiveLabel = c.positiveLabel
			config.Eval.Metrics = []metric.Metric{metric.Recall{}, metric.F1{}, metric.AUPRC{}, metric.ClassAccuracy{}}
			_, r := runToCompletion(t, config)
			for name, expected := range map[string]float64{
				"recall": c.recall, "f1": c.f1, "auprc": c.auprc, "accuracy": 0.75,
				"class_accuracy_" + c.labels[0]: 0, "class_accuracy_" + c.labels[1]: 1,
			} {
				if actual, ok := r.Shared[name]; !ok || math.Abs(actual-expected) > 1e-12 {
					t.Errorf("%T, %v: %s is %v, expected %v", loss, c.labels, name, actual, expected)
				}
			}
		}
	}
}

func TestAnUnknownPositiveClassIsRejected(t *testing.T) {
	for _, loss := range []nn.Loss{nn.CrossEntropy{}, nn.BCE{}} {
		config := buildConstantClassifier(loss, "fraud", "legit")
		for _, m := range []metric.Metric{metric.Precision{}, metric.Recall{}, metric.F1{}, &metric.F1{}, metric.AUPRC{}} {
			config.Eval.Metrics = []metric.Metric{m}
			assertRejected(t, config, "data.positive_label", `"fraud" or "legit"`)
		}
		config.Eval.Metrics = []metric.Metric{metric.AUROC{}, metric.BalancedAccuracy{}, metric.ClassAccuracy{}} // the same for either class
		openSim(t, config)
	}
}

// firstLabel is a metric that needs the predictions.
type firstLabel struct{}

func (firstLabel) Measure(p metric.Predictions) map[string]float64 {
	return map[string]float64{"first_label": float64(p.Labels[0])}
}

// relativeLoss is |z − y|/y, which depends on the targets' mean.
type relativeLoss struct{ nn.MSE }

func (relativeLoss) Terms(z, y graph.Value) graph.Value { return z.Sub(y).Abs().Div(y) }

func TestStandardizedTargetsAreEvaluatedInOriginalUnits(t *testing.T) {
	// The targets are (180, 7), (200, 3) and (160, 7), and the initial weights predict their offsets, (170, 5).
	schema := data.Schema{Shape: []int{1}, Targets: 2, TargetScaling: data.TargetScaling{Mean: []float64{170, 5}, Std: []float64{10, 2}}}
	first, second := targets(schema, 1, 1, 3, -1), targets(schema, -1, 1)
	config := newBiasConfig()
	config.Data = &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "a", Train: first, Test: first}, {ID: "b", Train: second, Test: second}}, Central: first}
	config.Model.Start, config.Workers = zeroHead(2), 1
	config.Eval.Metrics = []metric.Metric{metric.MAE{}, metric.RMSE{}, metric.R2{}, firstLabel{}}
	sim := openSim(t, config)
	start := sim.Shared()
	r := must(sim.Evaluate(t.Context()))
	for name, c := range map[string][2]float64{
		"loss":          {r.Shared["loss"], (1100.0 + 12) / 6},
		"mae":           {r.Shared["mae"], (50.0 + 6) / 6},
		"rmse":          {r.Shared["rmse"], (math.Sqrt(1100.0/3) + 2) / 2},
		"r2":            {r.Shared["r2"], (1 - 1100.0/800 + 1 - 12/(32.0/3)) / 2},
		"own metric":    {r.Shared["first_label"], 180},
		"central loss":  {r.Central["loss"], (1000.0 + 8) / 4},
		"client's loss": {slices.Collect(r.Clients)[1].Scores[data.Test].Shared["loss"], (100.0 + 4) / 2},
	} {
		assertClose(t, name, c[0], c[1])
	}
	trained := must(sim.Next(t.Context()))
	if assertClose(t, "training loss", *trained.Train.Loss, (1100.0+12)/6); trained.Logs != nil {
		t.Errorf("the logs are %v, expected none", trained.Logs)
	}

	predictions := []metric.Predictions{must(sim.Predict(t.Context(), start, second))}
	predictions = slices.AppendSeq(predictions, must(fl.NewPredictor(config, schema, start)).Predict(t.Context(), second))
	for _, p := range predictions {
		if !slices.Equal(p.Outputs, []float32{170, 5}) || !slices.Equal(p.Labels, []float32{160, 7}) {
			t.Errorf("the outputs are %v and the labels %v, expected [170 5] and [160 7]", p.Outputs, p.Labels)
		}
	}

	config.Train.Loss = relativeLoss{}
	assertClose(t, "a loss of the user's", must(openSim(t, config).Evaluate(t.Context())).Central["loss"], (10.0/180+2.0/7+30.0/200+2.0/3)/4)
}

func TestALargeMeanDoesNotRoundErrors(t *testing.T) {
	config := newBiasConfig([]float64{1, -2})
	config.Data.TargetScaling = data.TargetScaling{Mean: []float64{1.7e9}, Std: []float64{3}}
	config.Rounds, config.Eval.Metrics = 0, []metric.Metric{metric.MAE{}}
	_, r := runToCompletion(t, config)
	assertClose(t, "mae", r.Shared["mae"], 4.5)
	assertClose(t, "loss", r.Shared["loss"], 22.5)
}

func TestGoalsOfBuiltinMetrics(t *testing.T) {
	for metricName, expected := range map[string]string{
		"mae": "min", "validation.shared.rmse": "min", "shared.r2": "max", "shared.class_accuracy_loss": "max", "accuracy_variance": "min",
	} {
		if actual := fl.Goal(metricName); actual != expected {
			t.Errorf("the goal of %s is %s, expected %s", metricName, actual, expected)
		}
	}
	// The bias goes 4, 6, 7, 7.5, and the validation targets have the mean 6.
	for _, metricName := range []string{"rmse", "r2"} {
		config := newBiasConfig([]float64{8})
		clientsOf(config)[0].Validation = targets(zeroInputSchema, 5, 7)
		config.Rounds, config.Eval = 4, fl.Eval{Every: 1, Best: metricName, Metrics: []metric.Metric{metric.RMSE{}, metric.R2{}}}
		if _, r := runToCompletion(t, config); r.Best.Round != 2 {
			t.Errorf("the best round by %s is %d, expected 2", metricName, r.Best.Round)
		}
	}
}

func TestSummableMetricsKeepNoOutputs(t *testing.T) {
	const classCount, rowCount = 3000, 2000
	schema := data.Schema{Shape: []int{1}, Targets: 1, Classes: classCount}
	set := targets(schema, make([]float64, rowCount)...)
	sim := openSim(t, fl.Config{
		Data:  &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "a", Train: set, Test: set}}},
		Model: fl.Model{Net: nn.LinearModel{}},
		Eval:  fl.Eval{Metrics: []metric.Metric{metric.ClassAccuracy{}, metric.F1{}}},
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(sim.Evaluate(t.Context()))
	runtime.ReadMemStats(&after)
	if allocated, outputBytes := after.TotalAlloc-before.TotalAlloc, uint64(4*classCount*rowCount); allocated > outputBytes/3 {
		t.Errorf("evaluating allocated %d bytes, and the outputs have %d", allocated, outputBytes)
	}
}
