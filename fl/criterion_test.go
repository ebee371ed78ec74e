package fl_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// A lossCase is written by tools/fixtures/tasks.py.
type lossCase struct {
	OutputShape, LabelShape   []int
	Outputs, Labels, Gradient []float64
	Loss                      float64
}

func readLossCases() (cases map[string]lossCase) {
	if err := json.Unmarshal(must(os.ReadFile("testdata/losses.json")), &cases); err != nil {
		panic(err)
	}
	return cases
}

func multiplyAll(shape []int) int {
	product := 1
	for _, length := range shape {
		product *= length
	}
	return product
}

// newConfig returns a run whose network outputs the case's outputs plus a table of zeros, with a row for each example.
// One step at the learning rate 1 therefore leaves the negative gradient of the outputs in the table.
func (c lossCase) newConfig(train fl.Train, classCount int) fl.Config {
	width := multiplyAll(c.OutputShape)
	exampleCount := len(c.Outputs) / width
	schema := data.Schema{Shape: c.OutputShape, Targets: multiplyAll(c.LabelShape), Classes: classCount}
	if len(c.LabelShape) > 1 || schema.Targets > 1 && classCount > 0 {
		schema.LabelShape = c.LabelShape
	}
	var x [][]float64
	for i := range exampleCount {
		x = append(x, slices.Repeat([]float64{float64(i)}, width))
	}
	outputs := make([]float32, len(c.Outputs))
	for i, z := range c.Outputs {
		outputs[i] = float32(z)
	}
	set := must(data.FromSlices(schema, x, c.Labels))
	train.Optimizer = optim.SGD{LR: 1}
	return fl.Config{
		Rounds: 1, Algorithm: algo.FedAvg{}, Train: train,
		Data: &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "a", Train: set, Test: set}}, Origin: "train/a.npz"},
		Model: fl.Model{Net: nn.Network{
			Encoder: func(_ nn.Params, x graph.Value) graph.Value { return x.Flatten().ReduceMax(1) },
			Head: func(p nn.Params, index graph.Value) graph.Value {
				table := p.Tensor("table", nn.Init{}, exampleCount, width).Add(p.Declare("outputs", nn.Frozen, nn.Init{Values: outputs}, exampleCount, width))
				return table.Gather(index).Reshape(append([]int{graph.Batch}, c.OutputShape...)...)
			},
		}},
	}
}

func TestLossesAgainstPyTorch(t *testing.T) {
	cases, weights := readLossCases(), &fl.ClassWeights{Each: []float64{0.5, 2, 1}}
	sigmoid := nn.LogitOptions{Sigmoid: true}
	for name, tc := range map[string]struct {
		train      fl.Train
		classCount int
	}{
		"pixels":             {fl.Train{}, 3},
		"voxels":             {fl.Train{}, 3},
		"tokens":             {fl.Train{}, 3},
		"class weights":      {fl.Train{ClassWeights: weights}, 3},
		"balanced":           {fl.Train{ClassWeights: &fl.ClassWeights{Rule: "balanced"}}, 3},
		"smoothing":          {fl.Train{LabelSmoothing: 0.1}, 3},
		"weighted smoothing": {fl.Train{LabelSmoothing: 0.1, ClassWeights: weights}, 3},
		"dice":               {fl.Train{Loss: nn.Dice{}}, 3},
		"foreground dice":    {fl.Train{Loss: nn.Dice{ExcludeBackground: true}}, 3},
		"dice-cross-entropy": {fl.Train{Loss: nn.DiceCrossEntropy{}}, 3},
		"one-logit dice":     {fl.Train{Loss: nn.DiceCrossEntropy{}}, 2},
		"channel dice":       {fl.Train{Loss: nn.Dice{}}, 2},
		"binary mask":        {fl.Train{Loss: nn.BCE{}}, 0},
		"focal":              {fl.Train{Loss: nn.Focal{Gamma: new(1.5)}}, 3},
		"sigmoid focal":      {fl.Train{Loss: nn.Focal{LogitOptions: sigmoid, Alpha: 0.25}}, 0},
		"l1":                 {fl.Train{Loss: nn.L1{}}, 0},
		"huber":              {fl.Train{Loss: nn.Huber{Delta: 1.5}}, 0},
		"cox":                {fl.Train{Loss: nn.Cox{}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c := cases[name]
			config := c.newConfig(tc.train, tc.classCount)
			sim := openSim(t, config)
			assertClose(t, "the evaluated loss", must(sim.Evaluate(t.Context())).Shared["loss"], c.Loss)
			if result := must(sim.Next(t.Context())); tc.train.LabelSmoothing == 0 {
				assertClose(t, "the training loss", *result.Train.Loss, c.Loss)
			}
			for i, value := range sim.Shared().Tensor("table").Data {
				assertClose(t, fmt.Sprint("gradient ", i), -float64(value), c.Gradient[i])
			}
			if name == "cox" { // whose risk sets are a client's
				return
			}
			// The pooled loss does not depend on how the examples are divided among clients.
			set := clientsOf(config)[0].Train
			config.Data.Clients = data.Clients{
				{ID: "a", Train: set, Test: data.Slice(set, 0, 1)}, {ID: "b", Test: data.Slice(set, 1, 2)}, {ID: "c", Test: data.Slice(set, 2, set.Len())},
			}
			assertClose(t, "the pooled loss", must(openSim(t, config).Evaluate(t.Context())).Shared["loss"], c.Loss)
		})
	}
}

func TestBatchWithoutLabelsHasNoGradientOrLoss(t *testing.T) {
	cases := readLossCases()
	censored := lossCase{OutputShape: []int{1}, LabelShape: []int{2}, Outputs: []float64{1, 2}, Labels: []float64{3, 0, 4, 0}}
	ignored := cases["pixels"]
	ignored.Labels = slices.Repeat([]float64{-100}, len(ignored.Labels))
	for name, config := range map[string]fl.Config{
		"cox":           censored.newConfig(fl.Train{Loss: nn.Cox{}}, 0),
		"cross-entropy": ignored.newConfig(fl.Train{LabelSmoothing: 0.1, ClassWeights: &fl.ClassWeights{Rule: "balanced"}}, 3),
		"dice":          ignored.newConfig(fl.Train{Loss: nn.DiceCrossEntropy{}}, 3),
	} {
		sim, result := runToCompletion(t, config)
		if norm := sim.Shared().Part("table").Norm(); norm != 0 || result.Train.Loss != nil || len(result.Shared) > 0 {
			t.Errorf("%s: the update has norm %v, and the result is %s", name, norm, marshalResult(result))
		}
	}
}

func TestMetricsCountLabeledPositions(t *testing.T) {
	c := lossCase{ // predictions: 0 1 1, and 0 0 1
		OutputShape: []int{3, 2}, LabelShape: []int{3},
		Outputs: []float64{1, 0, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1}, Labels: []float64{0, 1, 0, -100, -100, 1},
	}
	config := c.newConfig(fl.Train{}, 2)
	config.Eval.Metrics = []metric.Metric{metric.Dice{}, metric.IoU{}, metric.Perplexity{}, metric.AUROC{}}
	config.Data.Central = data.Concat(slices.Repeat([]data.Set{clientsOf(config)[0].Test}, 300)...)
	result := must(openSim(t, config).Evaluate(t.Context()))
	loss := math.Log1p(math.Exp(-1)) + 0.25
	for name, expected := range map[string]float64{"accuracy": 0.75, "dice": 0.8, "iou": 2.0 / 3, "auroc": 0.75, "loss": loss, "perplexity": math.Exp(loss)} {
		assertClose(t, name, result.Shared[name], expected)
		assertClose(t, "central "+name, result.Central[name], expected)
	}
}

func TestVocabularyMetricsAreSummedInTheStep(t *testing.T) {
	const positionCount, classCount = 3, 1024
	c := lossCase{
		OutputShape: []int{positionCount, classCount}, LabelShape: []int{positionCount},
		Outputs: make([]float64, 2*positionCount*classCount), Labels: []float64{7, 9, 0, -100, 5, 1000},
	}
	for row, classes := range [][]int{{7}, {8}, {}, {0}, {5, 6}, {999, 1000}} { // of equal logits the first is predicted
		for _, class := range classes {
			c.Outputs[row*classCount+class] = 2
		}
	}
	config := c.newConfig(fl.Train{}, classCount)
	config.Eval.Metrics = []metric.Metric{metric.Perplexity{}}
	actual := must(openSim(t, config).Evaluate(t.Context())).Shared
	config.Eval.Metrics = append(config.Eval.Metrics, metric.Top5Accuracy{}) // which needs the logits
	expected := must(openSim(t, config).Evaluate(t.Context())).Shared
	assertClose(t, "the accuracy", actual["accuracy"], 0.6)
	assertClose(t, "the loss", actual["loss"], expected["loss"])
	assertClose(t, "the log perplexity", math.Log(actual["perplexity"]), math.Log(expected["perplexity"]))
}

func TestCentralCoxLossSpansTheWholeSet(t *testing.T) {
	const copyCount = 10 // which multiplies each risk set
	c := readLossCases()["cox"]
	config := c.newConfig(fl.Train{Loss: nn.Cox{}}, 0)
	config.Data.Central = data.Concat(slices.Repeat([]data.Set{clientsOf(config)[0].Test}, copyCount)...)
	assertClose(t, "the loss", must(openSim(t, config).Evaluate(t.Context())).Central["loss"], c.Loss+math.Log(copyCount))
}

// twoInputModel declares a second input.
type twoInputModel struct{ nn.LinearModel }

func (twoInputModel) ListInputs() []string { return []string{"input_ids", "attention_mask"} }

func TestMismatchedTaskIsRejected(t *testing.T) {
	cases := readLossCases()
	for _, tc := range []struct {
		change    func(*fl.Config)
		key, text string
	}{
		{func(c *fl.Config) { c.Data.LabelShape = []int{4, 2} }, "model", "shape [3 2 4], which do not fit labels of shape [4 2] in train/a.npz"},
		{func(c *fl.Config) { c.Model.Net = nn.LinearModel{} }, "model", "need outputs of shape [3 2 4] or [2 4 3]"},
		{func(c *fl.Config) { c.Algorithm = algo.FedLC{} }, "algorithm", "one class for each example"},
		{func(c *fl.Config) { c.Train.Loss = nn.Cox{} }, "train.loss", "a time and an event indicator"},
		{func(c *fl.Config) { c.Train.Loss, c.Train.LabelSmoothing = nn.Focal{}, 0.1 }, "train.label_smoothing", "needs the loss"},
		{func(c *fl.Config) { c.Train.Loss, c.Train.ClassWeights = nn.Dice{}, &fl.ClassWeights{Rule: "balanced"} }, "train.class_weights", "equally"},
		{func(c *fl.Config) { c.Model.Net = twoInputModel{} }, "data", `"attention_mask" is missing in train/a.npz`},
		{func(c *fl.Config) {
			c.Data.Shape, c.Data.Inputs = []int{24}, []dataset.Input{{Name: "x", Shape: []int{20}}, {Name: "age", Shape: []int{4}}}
		}, "data", `"age" in train/a.npz feeds no input`},
	} {
		config := cases["pixels"].newConfig(fl.Train{}, 3)
		tc.change(&config)
		assertRejected(t, config, tc.key, tc.text)
	}
	assertRejected(t, cases["smoothing"].newConfig(fl.Train{Loss: nn.Dice{}}, 3), "train.loss", "for each pixel")
	assertRejected(t, cases["cox"].newConfig(fl.Train{Loss: nn.Cox{}, BatchSize: 1}, 0), "train.batch_size", "compares the examples")
}

func TestNetworkObjectiveReplacesTheLoss(t *testing.T) {
	net := must(nn.LinearModel{}.Build(nn.Task{Shape: []int{1}, Outputs: 1, Target: nn.Real}))
	ofOutputs := func(z, y graph.Value) graph.Value { return z.Sub(y).Abs().Mean() }
	ofModel := func(p nn.Params, x, y graph.Value) graph.Value { return ofOutputs(net.Forward(p, x), y) }
	for _, objective := range []nn.Objective{{OfModel: ofModel}, {OfModel: ofModel, OfOutputs: ofOutputs}} {
		config, withObjective := newBiasConfig([]float64{4}), net
		withObjective.Objective = &objective
		config.Model.Net = withObjective
		_, result := runToCompletion(t, config)
		assertClose(t, "the training loss", *result.Train.Loss, 4)
		assertClose(t, "the evaluated loss", result.Shared["loss"], 3.75)
	}
}

func TestWarmupPrecedesTheSchedule(t *testing.T) {
	var rates []float64
	config := newBiasConfig([]float64{4})
	config.Rounds, config.Train.WarmupRounds, config.Train.Schedule = 5, 3, optim.Cosine{}
	config.Train.Trainer = trainer{func(c *fl.Client, w nn.Weights) fl.Stats {
		rates = append(rates, c.LR())
		return c.Fit(w)
	}}
	runToCompletion(t, config)
	for i, factor := range []float64{0.25, 0.5, 0.75, 1, 0.5} {
		assertClose(t, fmt.Sprint("the rate of round ", i+1), rates[1+i], 0.25*factor) // the first is the dry run's
	}
}

func TestPredictorGivesARowForEachPosition(t *testing.T) {
	c := lossCase{OutputShape: []int{2, 3}, LabelShape: []int{3}, Outputs: []float64{1, 2, 3, 4, 5, 6}, Labels: []float64{0, -100, 1}}
	config := c.newConfig(fl.Train{}, 2)
	sim, set := openSim(t, config), clientsOf(config)[0].Test
	all := slices.Collect(must(fl.NewPredictor(config, config.Data.Schema, sim.Shared())).Predict(t.Context(), set))
	for _, p := range []metric.Predictions{all[0], must(sim.Predict(t.Context(), sim.Shared(), set))} {
		if p.Width != 2 || !slices.Equal(p.Outputs, []float32{1, 4, 2, 5, 3, 6}) || !slices.Equal(p.Labels, []float32{0, -100, 1}) {
			t.Errorf("the predictions are %+v", p)
		}
	}
}

func TestLargeVocabularyIsEvaluatedInConstantMemory(t *testing.T) {
	const exampleCount, tokenCount, vocabularySize = 64, 16, 20_000
	schema := data.Schema{Shape: []int{tokenCount, 1}, Targets: tokenCount, LabelShape: []int{tokenCount}, Classes: vocabularySize}
	set := must(data.FromSlices(schema, slices.Repeat([][]int{make([]int, tokenCount)}, exampleCount), make([]int, exampleCount*tokenCount)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	sim := openSim(t, fl.Config{
		Workers: 1, Algorithm: algo.FedAvg{}, Train: fl.Train{BatchSize: 1},
		Data:  &data.Dataset{Schema: schema, Clients: data.Clients{{ID: "a", Train: set, Test: set}}},
		Model: fl.Model{Net: nn.Task{Outputs: vocabularySize}.WithHead(func(_ nn.Params, x graph.Value) graph.Value { return x }), Start: zeroHead(vocabularySize)},
	})
	assertClose(t, "the loss", must(sim.Evaluate(t.Context())).Shared["loss"], math.Log(vocabularySize))
	runtime.ReadMemStats(&after)
	if allocated, logitBytes := after.TotalAlloc-before.TotalAlloc, uint64(4*exampleCount*tokenCount*vocabularySize); allocated > logitBytes/3 {
		t.Errorf("%d bytes were allocated, and all logits take %d", allocated, logitBytes)
	}
}
