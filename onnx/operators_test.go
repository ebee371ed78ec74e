package onnx

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
)

// The files and results are those of tools/fixtures/operators.py.
func TestOperatorsMatchONNXRuntime(t *testing.T) {
	results, err := weightfile.Load("testdata/operators/results.safetensors")
	torchtest.RequireNoError(t, err)
	paths, _ := filepath.Glob("testdata/operators/*.onnx")
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	x := results.Tensor("x")
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".onnx")
		t.Run(name, func(t *testing.T) {
			expected := results.Tensor(name)
			c := torchtest.Case{Schema: data.Schema{Shape: x.Shape[1:], Targets: expected.Shape[1]}}
			c.Examples, err = data.FromSlices(c.Schema, slices.Collect(slices.Chunk(x.Values(), x.Shape[1])), expected.Values())
			torchtest.RequireNoError(t, err)
			m := Model{Path: path}.Preload().(Model)
			file, err := m.read()
			torchtest.RequireNoError(t, err)
			for _, batchSize := range []int{x.Shape[0], 1} { // an import finds the batch axis differently in each
				file.Inputs[0].Shape[0] = batchSize
				config := c.Config(m)
				config.Train.Loss, config.ReadOnly = nn.MSE{}, true // a new run rejects an operator without a gradient
				torchtest.AssertClose(t, name, torchtest.Predict(t, torchtest.Open(t, config), c.Examples), expected.Values())
			}
		})
	}
}

// A mask is its mean in evaluation, and is sampled in training.
func TestRandomMasks(t *testing.T) {
	const keep = 0.8
	uniform := parseNode("u = RandomUniform", attrs{"shape": []int{4, 3}})
	for name, nodes := range map[string][]*onnxpb.Node{
		"floor":     {uniform, createScalar("p", keep), parseNode("s = Add p u", nil), parseNode("m = Floor s", nil)},
		"less":      {uniform, createScalar("p", keep), parseNode("b = Less u p", nil), createCast("m = Cast b", onnxpb.Float32)},
		"greater":   {uniform, createScalar("p", 1-keep), parseNode("i = Identity u", nil), parseNode("b = Greater i p", nil), createCast("m = Cast b", onnxpb.Float32)},
		"swapped":   {uniform, createScalar("p", 1-keep), parseNode("b = Less p u", nil), createCast("m = Cast b", onnxpb.Float32)},
		"bernoulli": {createConstant("p", onnxpb.NewFloatTensor(slices.Repeat([]float32{keep}, 12), 4, 3)), parseNode("m = Bernoulli p", nil)},
	} {
		c := createCase(t)
		sim := torchtest.Open(t, c.Config(saveModel(t, t.TempDir(), createLinearFile(append(nodes, parseNode("y = Mul z m", nil))...))))
		torchtest.AssertClose(t, name, torchtest.Predict(t, sim, c.Examples), []float32{-keep, keep, 3 * keep})
		if ops := listTrainingOps(sim, c); strings.Count(ops, "Uniform") != 1 {
			t.Errorf("%s: expected one random mask in training: %s", name, ops)
		}
	}
}
