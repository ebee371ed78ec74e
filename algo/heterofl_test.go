package algo_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/layers"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// newLayersConfig gives c0 a list of layers, and the other clients its sub-model of half the width.
func newLayersConfig(t *testing.T, list string, shape ...int) fl.Config {
	t.Helper()
	var model layers.Model
	doc, err := option.Parse("model", []byte("layers: "+list))
	if err = errors.Join(err, doc.Decode(&model)); err != nil {
		t.Fatal(err)
	}
	config := fltest.Config(algo.HeteroFL{})
	config.Data, config.Model.Net, config.Rounds = fltest.Data(shape...), model, 1
	config.Models = map[string]fl.NamedModel{"full": {Clients: []string{"c0"}}, "half": {Width: 0.5, Share: 1}}
	return config
}

// newEncoderConfig is like newLayersConfig for an encoder that takes its width as an argument.
func newEncoderConfig(encode func(p nn.Params, x graph.Value, width int) graph.Value) fl.Config {
	build := func(width int) nn.Model {
		return nn.Task{Outputs: 3}.WithHead(func(p nn.Params, x graph.Value) graph.Value { return encode(p, x, width) })
	}
	config := fltest.Config(algo.HeteroFL{})
	config.Model.Net, config.Rounds = build(8), 1
	config.Models = map[string]fl.NamedModel{"full": {Clients: []string{"c0"}}, "half": {Net: build(4), Share: 1}}
	return config
}

func TestHeteroFLScalesNarrowedOutputs(t *testing.T) {
	for _, c := range []struct {
		list     string
		frozen   []string
		expected map[string]float64
	}{
		{"[{conv-transpose: 4}, relu, {conv-transpose: 3}, global-avg-pool, head, linear]", nil, map[string]float64{"encoder.0": 2, "encoder.2": 1.5, "head.0": 1}},
		{"[{conv: 4}, relu, head, {conv-transpose: 3, bias: false}, global-avg-pool]", nil, map[string]float64{"encoder.0": 2, "head.0": 1}},
		{"[flatten, {linear: 4}, relu, linear]", []string{"encoder.1"}, map[string]float64{"encoder.1": 2, "head.0": 1}},
		{"[flatten, {linear: 4}, relu, linear]", []string{"encoder.1.weight"}, map[string]float64{"encoder.1": 2, "head.0": 1}},
		{"[{conv: 12}, {group-norm: 4}, relu, flatten, linear]", nil, map[string]float64{"encoder.0": 1.5, "encoder.1": 1, "head.0": 1}},
		{"[{conv: 2}, batch-norm, relu, flatten, linear]", nil, map[string]float64{"encoder.0": 2, "head.0": 1}},
	} {
		config := newLayersConfig(t, c.list, 1, 4, 4)
		config.Model.Frozen = c.frozen
		sim, _ := runToCompletion(t, config)
		own, err := sim.Personal(t.Context(), "c1")
		if err != nil {
			t.Fatal(err)
		}
		for layer, expected := range c.expected {
			for _, tensor := range own.Part(layer).Tensors() {
				if scale := float64(tensor.Data[0] / sim.Shared().Tensor(tensor.Name).Data[0]); !(math.Abs(scale-expected) < 1e-6) {
					t.Errorf("%s, with %v frozen: %s is scaled by %v, expected %v", c.list, c.frozen, tensor.Name, scale, expected)
				}
			}
		}
	}
}

func TestHeteroFLScalesFrozenLayersInTraining(t *testing.T) {
	train := func(usesScaler bool) nn.Weights {
		config := newEncoderConfig(func(p nn.Params, x graph.Value, width int) graph.Value {
			z := x.MatMul(p.Declare("fc.weight", nn.Frozen, nn.Init{Mean: 0.1}, width, x.Dim(1)).Transpose())
			if usesScaler {
				return z
			}
			return z.Scale(8 / float64(width))
		})
		config.Algorithm = algo.HeteroFL{Scaler: &usesScaler}
		sim, _ := runToCompletion(t, config)
		return sim.Shared()
	}
	if distance := train(true).Distance(train(false)); distance > 1e-6 {
		t.Errorf("the global model is %v from that of a network that scales its own outputs", distance)
	}
}

func TestHeteroFLAcceptsNestedFeatures(t *testing.T) {
	for name, config := range map[string]fl.Config{
		"narrowed last operand": newEncoderConfig(func(p nn.Params, x graph.Value, width int) graph.Value {
			return graph.Concat(1, x, nn.Linear(p.In("fc"), x, width))
		}),
		"attention heads": newEncoderConfig(func(p nn.Params, x graph.Value, width int) graph.Value {
			heads := nn.Linear(p.In("fc"), x, width).Reshape(graph.Batch, 2, width/2)
			return heads.MatMul(heads.Transpose()).Softmax().MatMul(heads).Flatten()
		}),
		"pooled sequence": newLayersConfig(t, "[{linear: 4}, relu, global-avg-pool, flatten, linear]", 3, 2),
	} {
		t.Run(name, func(t *testing.T) { runToCompletion(t, config) })
	}
}

func TestHeteroFLRejectsInvalidSubModels(t *testing.T) {
	concatenated := newEncoderConfig(func(p nn.Params, x graph.Value, width int) graph.Value {
		return graph.Concat(1, nn.Linear(p.In("fc"), x, width), x).ReLU()
	})
	unnamed := newEncoderConfig(func(p nn.Params, x graph.Value, width int) graph.Value {
		return x.MatMul(p.Tensor("projection", nn.Init{Bound: 1}, x.Dim(1), width))
	})
	heldOut := newLayersConfig(t, "[{linear: 4}, batch-norm, linear]", 6)
	heldOut.Models["full"], heldOut.Sampling.HeldOut = fl.NamedModel{Clients: []string{"c5"}}, 1
	for _, c := range []struct {
		config         fl.Config
		key, substring string
	}{
		{newLayersConfig(t, "[{linear: 4}, relu, flatten, linear]", 3, 2), "models.half", "cannot crop head.0.weight"},
		{newLayersConfig(t, "[{conv: 4}, image-to-sequence, flatten, linear]", 1, 4, 4), "models.half", "cannot crop head.0.weight"},
		{concatenated, "models.half", "cannot crop head.weight"},
		{unnamed, "algorithm.scaler", "projection"},
		{heldOut, "models.full", "held out"},
		{newLayersConfig(t, "[{lstm: 4}, last-step, linear]", 3, 2), "models.half.width", "no effect"},
		{newLayersConfig(t, "[{conv-transpose: 4, groups: 2}, flatten, linear]", 2, 2, 2), "models.half.width", "grouped"},
	} {
		_, err := fl.New(c.config)
		if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != c.key || !strings.Contains(e.Msg, c.substring) {
			t.Errorf("got %v, expected an error at %s containing %q", err, c.key, c.substring)
		}
	}
}
